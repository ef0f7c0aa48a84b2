"""E-mail, with the text of its attachments."""

import codecs
import email
import email.policy
import encodings.aliases
from collections.abc import Mapping
from email.message import EmailMessage, MIMEPart
from typing import cast

from perdure.core.text import decode_text, read_text
from perdure.integrations.readers.dispatch import read_format
from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.html import write_page
from perdure.integrations.readers.pictures import read_embedded_picture
from perdure.runtime.workspace.formats import choose_format

MAX_DEPTH = 5
_HEADERS = ("From", "To", "Cc", "Date")
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime")
_UNREAD = "Some attachments could not be read"


def read(content: bytes, media_type: str, document: Document) -> None:
    if b"\0" in content[:4]:  # as when PowerShell has saved it, in UTF-16
        content = decode_text(content).text.encode(errors="replace")
    if b"\0" in content[:4]:
        raise Refused("It is not text, or is in UTF-16 with no byte order mark.")
    content = content.removeprefix(codecs.BOM_UTF8)
    _write_message(email.message_from_bytes(content, policy=email.policy.default), document)


def read_outlook_message(content: bytes, document: Document) -> None:
    from oxmsg import Message

    # oxmsg names the Thai and the Traditional Chinese code pages as Python does not.
    encodings.aliases.aliases.update(windows_874="cp874", windows_950="cp950")
    message = Message.load(content)
    recipients = ", ".join(f"{each.name} <{each.email_address}>" for each in message.recipients)
    headers = {"From": message.sender, "To": recipients, "Date": message.sent_date}
    _write_headers(message.subject, headers, document)
    if message.body:
        document.add_text(message.body.replace("\r\n", "\n"))
    elif message.html_body:
        write_page(message.html_body, document)
    else:
        document.omit("Its body is neither plain text nor HTML, and was left out")
    for each in message.attachments:
        name = each.file_name or "unnamed"
        if each.attached_by_value and each.file_bytes is not None:
            _write_attachment(name, each.mime_type or "", each.file_bytes, document)
        else:
            document.omit(_UNREAD, name)


def _write_message(message: EmailMessage, document: Document) -> None:
    _write_headers(message["Subject"], {name: message[name] for name in _HEADERS}, document)
    _write_part(message, document)


def _write_headers(subject: str | None, headers: Mapping[str, object], document: Document) -> None:
    document.add_heading(f"Subject: {subject}" if subject else "", 1)
    for name, value in headers.items():
        if value:
            document.add_text(f"{name}: {value}")


def _write_part(part: MIMEPart, document: Document) -> None:
    kind = part.get_content_type()
    if kind.replace("/x-", "/") in _ENCRYPTED:
        document.omit("Its encrypted content was left out")
        return
    children = cast(list[EmailMessage], part.get_payload()) if part.is_multipart() else []
    if kind == "multipart/alternative":
        # Senders often leave a stub as the plain part, so the richest is the one that people saw.
        children = list(filter(_is_body, children))[-1:] or children
    for child in children:
        if kind.startswith("message/"):
            _write_message(child, document)
        else:
            _write_part(child, document)
    if part.is_multipart() or kind.replace("/x-", "/") in _SIGNATURES:
        return
    content = cast(bytes, part.get_payload(decode=True))
    media_type = f"{kind}; charset={part.get_content_charset('')}"
    if part.get_filename() or kind not in ("text/plain", "text/html"):
        _write_attachment(part.get_filename() or kind, media_type, content, document)
    elif kind == "text/html":
        write_page(decode_text(content, media_type).normalize(), document)
    else:
        document.add_text(decode_text(content, media_type).normalize())


def _is_body(part: MIMEPart) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    return part.is_multipart() or (is_text and bool(str(part.get_payload()).strip()))


def _write_attachment(name: str, media_type: str, content: bytes, document: Document) -> None:
    document.begin_part()
    document.add_heading(f"Attachment: {name}", 0)
    format = choose_format(name, media_type, content)
    document.depth += 1
    try:
        if format == "image":
            read_embedded_picture(content, document)
        elif format and document.depth <= MAX_DEPTH:
            read_format(format, content, media_type, document)
        elif not format and (plain := read_text(content, media_type)):
            document.add_text(plain.normalize())
        else:
            document.omit(_UNREAD, name)
    except Refused:
        document.omit(_UNREAD, name)
    document.depth -= 1
    document.begin_part()
