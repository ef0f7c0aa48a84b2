"""The three clouds' token endpoints on loopback, and an environment that can reach no others."""

import base64
import json
import os
import re
import ssl
import threading
import time
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.rig import free_port
from tests.rig.hosting import make_certificate

_CLOUD_VARIABLE = re.compile(r"(AWS|GOOGLE|GCE|CLOUDSDK|AZURE|IDENTITY|IMDS|MSI|MSAL)_")
_STS_REPLY = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>ASIATEST</AccessKeyId><SecretAccessKey>aws-secret</SecretAccessKey>
<SessionToken>{token}</SessionToken><Expiration>{expiry}</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


class TokenEndpoints:
    """AWS's STS and container endpoint, Google's OAuth server, App Service's and Entra's."""

    def __init__(self, tls_folder=None):
        """With a folder for its certificate, it speaks HTTPS, as Entra must."""
        endpoints = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                url = urlsplit(self.path)
                form = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
                asked = dict(parse_qsl(form or url.query))
                status, body = endpoints._answer(url.path.strip("/").rpartition("/")[2], asked)
                self.send_response(status)
                self.send_header("content-type", f"application/{'xml' if '<' in body else 'json'}")
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

            do_GET = do_POST

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if tls_folder:
            self._serve_tls(tls_folder)
        self.reset()
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def reset(self):
        self.asked, self.issued, self.seconds, self.status = [], [], 3600, 200
        self.complaint = "This identity is disabled."

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def environment(self, folder, url=None):
        """Each chain finds its credentials here, and has its search for a metadata server off."""
        url = url or self.url
        (folder / "web-identity").write_text("a-web-identity")
        account = {"type": "service_account", "client_email": "agent@example.test"}
        account |= {"project_id": "acme", "private_key": _make_key(), "token_uri": f"{url}/google"}
        (folder / "google.json").write_text(json.dumps(account))
        closed_proxy = f"http://127.0.0.1:{free_port()}"
        proxies = {"http_proxy": closed_proxy, "https_proxy": closed_proxy}
        proxies["no_proxy"] = "127.0.0.1,localhost"
        return {
            **{name: None for name in os.environ if _CLOUD_VARIABLE.match(name)},
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "aws-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws-credentials"),
            "BOTO_CONFIG": str(folder / "boto"),
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"{url}/sts",
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/agent",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(folder / "web-identity"),
            "NO_GCE_CHECK": "true",
            "CLOUDSDK_CONFIG": str(folder / "gcloud"),
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{url}/azure",
            "IDENTITY_HEADER": "identity-header-secret",
        }

    def _serve_tls(self, folder):
        self.certificate, key = make_certificate(folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, key)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http://127.0.0.1", "https://localhost")

    def _answer(self, endpoint, asked):
        if endpoint == "openid-configuration":
            urls = {
                "authorization_endpoint": "/authorize",
                "token_endpoint": "/token",
                "issuer": "",
            }
            return 200, json.dumps({name: f"{self.url}/adfs{path}" for name, path in urls.items()})
        if assertion := asked.get("assertion"):
            asked = jwt.decode(assertion, options={"verify_signature": False})
        self.asked.append(asked)
        if self.status != 200:
            return self.status, self._complain(endpoint)
        self.issued.append(token := f"{endpoint}/{os.urandom(8).hex()}")
        expires_on = int(time.time()) + self.seconds
        expiry = datetime.fromtimestamp(expires_on, UTC).isoformat()
        if endpoint == "sts":
            return 200, _STS_REPLY.format(token=token, expiry=expiry)
        reply = {
            "container": {"AccessKeyId": "ASIATEST", "SecretAccessKey": "aws-secret"}
            | {"Token": token, "Expiration": expiry},
            "google": {"access_token": token, "expires_in": self.seconds},
            "token": {"access_token": token, "expires_in": self.seconds, "token_type": "Bearer"},
            "azure": {"access_token": token, "expires_on": str(expires_on)},
        }
        return 200, json.dumps(reply[endpoint])

    def _complain(self, endpoint):
        if endpoint == "sts":
            error = f"<Code>AccessDenied</Code><Message>{self.complaint}</Message>"
            return f"<ErrorResponse><Error>{error}</Error></ErrorResponse>"
        if endpoint == "azure":
            return json.dumps({"statusCode": self.status, "message": self.complaint})
        return json.dumps({"error": "invalid_grant", "error_description": self.complaint})


def read_bedrock_token(token):
    """Gives the query of the signed URL that the token is."""
    url = base64.b64decode(token.removeprefix("bedrock-api-key-")).decode()
    return dict(parse_qsl(url.partition("?")[2]))


def find_issued(seen):
    """Gives what a token endpoint issued for this request's bearer token."""
    scheme, token = seen.headers["authorization"].split(" ")
    assert scheme == "Bearer"
    is_signed = token.startswith("bedrock-api-key-")
    return read_bedrock_token(token)["X-Amz-Security-Token"] if is_signed else token


@cache
def _make_key():
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()
