"""Uploaded files, which only the host and account that took them know."""

import secrets
from email import message_from_bytes, policy

from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats.gemini import missing_file
from warmlane.sim.host import Host
from warmlane.sim.reply import Reply
from warmlane.sim.site import Call


def upload(host: Host, call: Call) -> Json:
    head = f"Content-Type: {call.headers.get('content-type', '')}\r\n\r\n".encode()
    form = message_from_bytes(head + call.content, policy=policy.HTTP)
    fields = {part.get_param("name", header="content-disposition"): part for part in form.iter_parts()}
    data = fields["file"].get_payload(decode=True) if "file" in fields else None
    if not isinstance(data, bytes):
        raise Refused("Send a multipart form with a 'file' field.", param="file")
    about: Json = {"filename": fields["file"].get_filename() or "upload"}
    if host.flavor == "anthropic" or "anthropic-version" in call.headers:
        about |= {"id": f"file_{secrets.token_hex(12)}", "type": "file", "size_bytes": len(data)}
        about |= {"mime_type": fields["file"].get_content_type(), "created_at": "1970-01-01T00:00:00Z"}
    else:
        purpose = fields["purpose"].get_payload() if "purpose" in fields else "user_data"
        about |= {"id": f"file-{secrets.token_hex(12)}", "object": "file", "bytes": len(data)}
        about |= {"purpose": purpose, "status": "processed", "created_at": int(call.at)}
    host.files[host.account(call.key), about["id"]] = about, data
    return about


def upload_to_google(host: Host, call: Call) -> Reply:
    """A resumable upload: one call opens it, and later ones bring the bytes to the URL that it names."""
    origin, command = f"http://{call.headers['host']}", call.headers.get("x-goog-upload-command", "finalize")
    if name := call.query.get("upload_id"):
        if not (key := next((key for key in host.files if key[1] == name), None)):
            raise missing_file(name)
    else:
        name = secrets.token_hex(6)
        key = host.account(call.key), name
        mime = call.headers.get("x-goog-upload-header-content-type") or call.headers.get("content-type")
        uri = f"{origin}/v1beta/files/{name}"
        host.files[key] = {"name": f"files/{name}", "uri": uri, "mimeType": mime, "state": "ACTIVE"}, b""
    about, data = host.files[key]
    data += b"" if command == "start" else call.content
    host.files[key] = about | {"sizeBytes": str(len(data))}, data
    done = "finalize" in command
    reply = Reply.of({"file": host.files[key][0]} if done else {})
    reply.headers["x-goog-upload-status"] = "final" if done else "active"
    if command == "start":
        reply.headers["x-goog-upload-url"] = f"{origin}{call.path}?upload_id={name}"
    return reply


def listing(host: Host, call: Call) -> Json:
    own = [about for (account, _), (about, _) in host.files.items() if account == host.account(call.key)]
    return {"files": own} if host.flavor == "gemini" else {"object": "list", "data": own, "has_more": False}


def show(host: Host, call: Call, name: str) -> Json:
    return _find(host, call, name)[0]


def content(host: Host, call: Call, name: str) -> Reply:
    return Reply([_find(host, call, name)[1]], content_type="application/octet-stream")


def delete(host: Host, call: Call, name: str) -> Json:
    about = show(host, call, name)
    del host.files[host.account(call.key), name]
    return {} if "uri" in about else {"id": name, "object": "file", "type": "file_deleted", "deleted": True}


def _find(host: Host, call: Call, name: str) -> tuple[Json, bytes]:
    if found := host.files.get((host.account(call.key), name)):
        return found
    raise missing_file(name) if host.flavor == "gemini" else Refused(f"No such File object: {name}", 404)
