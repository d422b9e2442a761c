"""Runs Swift's four servers in one process, with the proxy on the socket in descriptor 3."""
import eventlet

eventlet.monkey_patch()

import logging
import os
import socket
import sys

keystone_url, user, password, project, page_size = sys.argv[1:]
here = os.getcwd()
os.makedirs("devices/d1")
with open("swift.conf", "w") as conf:
    conf.write(f"""
[swift-hash]
swift_hash_path_suffix = test
[storage-policy:0]
name = only
default = yes
[swift-constraints]
container_listing_limit = {page_size}
""")

from swift.common import utils

# The other modules read this file as they are imported.
utils.set_swift_dir(here)
utils.ThreadSafeSysLogHandler = lambda *args, **kwargs: logging.StreamHandler()
utils.fsync = utils.fdatasync = utils.fsync_dir = lambda _: None

from eventlet import hubs, wsgi
from swift.common import constraints, storage_policy
from swift.common.ring import RingBuilder
from swift.common.wsgi import SwiftHttpProtocol, loadapp

constraints.reload_constraints()
storage_policy.reload_storage_policies()


def serve(name, listener, settings):
    with open(name + ".conf", "w") as conf:
        conf.write(f"""
[DEFAULT]
swift_dir = {here}
devices = {here}/devices
mount_check = false
fallocate_reserve = 0
log_level = WARNING
node_timeout = 60
conn_timeout = 60
container_update_timeout = 60
{settings}
""")
    app = loadapp(os.path.abspath(name + ".conf"))
    eventlet.spawn(wsgi.server, listener, app, log_output=False, protocol=SwiftHttpProtocol, capitalize_response_headers=False)


for kind in "account", "container", "object":
    listener = eventlet.listen(("127.0.0.1", 0))
    ring = RingBuilder(2, 1, 1)
    ring.add_dev({"region": 1, "zone": 1, "ip": "127.0.0.1", "port": listener.getsockname()[1], "device": "d1", "weight": 1})
    ring.rebalance()
    ring.get_ring().save(kind + ".ring.gz")
    serve(kind, listener, f"[app:main]\nuse = egg:swift#{kind}")

serve("proxy", socket.socket(fileno=3), f"""
[pipeline:main]
pipeline = authtoken keystoneauth copy slo versioned_writes symlink proxy
[filter:authtoken]
paste.filter_factory = keystonemiddleware.auth_token:filter_factory
auth_type = password
auth_url = {keystone_url}/v3
www_authenticate_uri = {keystone_url}/v3
username = {user}
password = {password}
project_name = {project}
user_domain_id = default
project_domain_id = default
interface = public
delay_auth_decision = true
[filter:keystoneauth]
use = egg:swift#keystoneauth
[filter:copy]
use = egg:swift#copy
[filter:slo]
use = egg:swift#slo
[filter:versioned_writes]
use = egg:swift#versioned_writes
allow_object_versioning = true
[filter:symlink]
use = egg:swift#symlink
[app:proxy]
use = egg:swift#proxy
account_autocreate = true
""")

hubs.trampoline(0, read=True)
os._exit(0)
