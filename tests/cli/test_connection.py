import json
import re

from harness.servers import ROOT, free_port
from tests.clients.peers import stand_in
from tests.support.scripted import scripted_server
from tests.support.tools import run, shortlist


def test_a_command_takes_a_list_of_servers_and_sends_metadata():
    with stand_in("up") as up:
        command = ("generate", "Go", "--server", f"127.0.0.1:{free_port()},{up.address}")
        done = shortlist(*command, "--metadata", "application=b", "--metadata", "c=d=e")
        (line,) = shortlist(*command, "--metadata", "secret", status=1).stderr.splitlines()
    assert done.stdout == "up\n" and "KEY=VALUE" in line and "secret" not in line
    assert [(heard["application"], heard["c"]) for heard in up.heard] == [("b", "d=e")]


def test_the_dockerfiles_health_check_needs_no_token():
    (command,) = re.findall(r"(?m)^HEALTHCHECK .*CMD (.*)", (ROOT / "Dockerfile").read_text())
    with scripted_server(tokens=["secret"]) as scripted:
        address = scripted.addresses["grpc"]
        env = {"SHORTLIST_LISTEN": address.replace("127.0.0.1", "0.0.0.0")}
        assert run(*json.loads(command), env=env).stdout == f"{address} SERVING\n"


def test_health_fails_unless_every_address_is_serving(scripted):
    serving, dead = scripted.addresses["grpc"], f"127.0.0.1:{free_port()}"
    with stand_in("loading") as loading:
        lines = shortlist("health", "--server", f"{serving},{loading.address}", status=1).stdout
    assert lines == f"{serving} SERVING\n{loading.address} NOT_SERVING\n"
    assert f"{dead} UNAVAILABLE" in shortlist("health", "--server", dead, status=1).stdout
