"""A small OpenID Connect provider: discovery, keys, and the code flow with PKCE."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

CLIENT = {"client_id": "console", "client_secret": "the-clients-secret"}
PUBLIC_CLIENT = {"client_id": "public-console"}


class Issuer:
    def __init__(self):
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
                issuer.asked.append(url.path)
                given = dict(parse_qsl(url.query or body))
                status, reply = issuer.answer(url.path, given, self.headers.get("authorization"))
                self.send_response(status)
                if status == 302:
                    self.send_header("location", reply)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_POST = do_GET

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.keys, self.asked, self.is_down, self._codes = {}, [], False, {}
        self.rotate()
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def config(self, **more):
        groups = {
            "support": {"scopes": ["read", "run", "approve"]},
            "treasury": {"roles": ["finance"]},
        }
        return {"issuer": self.url, "audience": "perdure", "groups": groups} | more

    def rotate(self, algorithm="ES256"):
        """Withdraws the earlier key."""
        is_rsa = algorithm.startswith("RS")
        key = (
            rsa.generate_private_key(65537, 2048)
            if is_rsa
            else ec.generate_private_key(ec.SECP256R1())
        )
        self.keys = {secrets.token_hex(4): (key, algorithm)}

    def token(self, seconds=600, **claims):
        [(id, (key, algorithm))] = self.keys.items()
        usual = {"iss": self.url, "aud": "perdure", "sub": "7", "exp": int(time.time()) + seconds}
        claims = usual | {"email": "operator@example.com", "groups": ["support"]} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, key, algorithm, {"kid": id})

    def answer(self, path, given, authorization):
        if self.is_down:
            return 503, "down"
        if path == "/.well-known/openid-configuration":
            names = ("jwks_uri", "authorization_endpoint", "token_endpoint")
            return 200, {"issuer": self.url} | {name: f"{self.url}/{name}" for name in names}
        if path == "/jwks_uri":
            [(id, (key, algorithm))] = self.keys.items()
            public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
            return 200, {"keys": [{"kty": "unheard of"}, public | {"kid": id}]}
        if path == "/authorization_endpoint":
            self._codes[code := secrets.token_hex()] = given
            back = urlencode({"code": code, "state": given["state"]})
            return 302, f"{given['redirect_uri']}?{back}"
        return self._redeem(given, authorization)

    def _redeem(self, given, authorization):
        """As at Okta, a client names itself in the header or in the body, and never in both."""
        if authorization and given.keys() & {"client_id", "client_secret"}:
            description = "Cannot supply multiple client credentials."
            return 401, {"error": "invalid_request", "error_description": description}
        basic = f"Basic {base64.b64encode(':'.join(CLIENT.values()).encode()).decode()}"
        client_id = CLIENT["client_id"] if authorization == basic else given.get("client_id")
        if authorization != basic and client_id != PUBLIC_CLIENT["client_id"]:
            description = "Client authentication failed."
            return 401, {"error": "invalid_client", "error_description": description}
        asked = self._codes.pop(given.get("code"), {})
        digest = hashlib.sha256(given.get("code_verifier", "").encode()).digest()
        if (
            asked.get("code_challenge") == base64.urlsafe_b64encode(digest).decode().rstrip("=")
            and asked["redirect_uri"] == given["redirect_uri"]
            and asked["client_id"] == client_id
        ):
            return 200, {"access_token": self.token(groups=["support", "treasury"])}
        return 400, {"error": "invalid_grant"}
