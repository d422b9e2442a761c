"""Sets up Keystone in the current folder, and serves it on the socket in descriptor 3."""
import base64
import os
import socket
import sys
import threading
from wsgiref import simple_server

own_url, swift_url, region, user, password, project = sys.argv[1:]
del sys.argv[1:]
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()

os.mkdir("keys", 0o700)
with open("keys/0", "wb") as key:
    key.write(base64.urlsafe_b64encode(os.urandom(32)))
with open("keystone.conf", "w") as conf:
    conf.write("""
[database]
connection = sqlite:///keystone.db
sqlite_synchronous = false
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = keys
[fernet_receipts]
key_repository = keys
[credential]
key_repository = keys
""")
os.environ["OS_KEYSTONE_CONFIG_FILES"] = os.path.abspath("keystone.conf")

from keystone.cmd import bootstrap
from keystone.common import provider_api, sql
from keystone.server import wsgi

app = wsgi.initialize_public_application()
with sql.session_for_write() as session:
    engine = session.get_bind()
# Without this, a wrong password finds the database locked, and gets 500.
engine.execute("PRAGMA journal_mode=WAL")
sql.ModelBase.metadata.create_all(engine)

bootstrap.backends.load_backends = lambda: None  # The app has loaded them.
first = bootstrap.Bootstrapper()
first.admin_username, first.admin_password, first.project_name = user, password, project
first.admin_role_name, first.service_name = "admin", "keystone"
first.region_id, first.public_url = region, own_url + "/v3"
first.bootstrap()
catalog = provider_api.ProviderAPIs.catalog_api
catalog.create_service("swift", {"id": "swift", "type": "object-store", "name": "swift", "enabled": True})
catalog.create_endpoint("swift", {
    "id": "swift", "service_id": "swift", "interface": "public", "region_id": region, "enabled": True,
    "url": swift_url + "/v1/AUTH_%(project_id)s",
})

server = simple_server.WSGIServer(("127.0.0.1", 0), simple_server.WSGIRequestHandler, bind_and_activate=False)
server.socket = socket.socket(fileno=3)
server.socket.setblocking(True)
server.server_name, server.server_port = server.socket.getsockname()
server.setup_environ()
server.set_app(app)
server.serve_forever()
