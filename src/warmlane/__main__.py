from warmlane.cli import app

app(prog_name="warmlane")
