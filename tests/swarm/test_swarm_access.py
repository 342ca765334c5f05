"""Keys, addresses, and who gets a link. Every socket is on loopback, at a port that the test has found free."""

import json
import socket
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
import zenoh
from swarming import free_port, wait_until

from birdsight.cli import main
from birdsight.core import InputError
from birdsight.live.swarm import transport as network
from birdsight.live.swarm.keys import make_keys, read_member
from birdsight.live.swarm.transport import Address, Network, Transport, session_config


def test_keys_are_private_can_be_added_to_and_are_never_replaced(tmp_path, capsys):
    folder = tmp_path / "keys"
    with pytest.raises(SystemExit, match="0"):
        main(["keys", str(folder), "laptop", "robot1"])
    assert str(folder / "robot1.pem") in capsys.readouterr().out
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert {path.stat().st_mode & 0o777 for path in before} == {0o600} and folder.stat().st_mode & 0o777 == 0o700
    with pytest.raises(InputError, match="never replaced"):
        make_keys(folder, ["robot2", "robot1"])
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    [later] = make_keys(folder, ["robot2"])
    assert read_member(later).authority == read_member(folder / "laptop.pem").authority
    (folder / "authority.key").unlink()
    with pytest.raises(InputError, match="another swarm"):
        make_keys(folder, ["robot3"])


@pytest.mark.parametrize("names", [["../up"], ["a b"], [""], ["a", "A"]])
def test_names_that_cannot_be_files_make_nothing(tmp_path, names):
    with pytest.raises(InputError):
        make_keys(tmp_path / "keys", names)
    assert not list(tmp_path.iterdir())


def test_a_members_file_may_have_crossed_windows_but_no_other_file_will_do(tmp_path):
    [path] = make_keys(tmp_path, ["robot"])
    sound, text = read_member(path), path.read_bytes()
    path.write_bytes(text.replace(b"\n", b"\r\n"))
    assert read_member(path) == sound
    path.write_bytes(text[:300])
    for wrong, cause in ((path, "damaged"), (tmp_path, "own file"), (tmp_path / "authority.key", "not a member's")):
        with pytest.raises(InputError, match=cause):
            read_member(wrong)


@pytest.mark.parametrize("option", ["listen", "connect"])
@pytest.mark.parametrize("text", ["0.0.0.0", "[::]:7000", "192.0.2.1", "127.0.0.1,robot.invalid:7000"])
def test_beyond_this_machine_needs_keys(option, text):
    with pytest.raises(InputError, match="needs --keys"):
        Network(**{option: [text]})


@pytest.mark.parametrize("text", ["tcp/127.0.0.1:7447", "127.0.0.1:70000", "127.0.0.1:0", "127.0.0.1:1#iface=eth0"])
def test_an_address_is_a_host_and_a_port_and_no_more(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        Network(connect=[text])


def test_a_mapper_leaves_itself_out_of_the_list_and_names_a_taken_port():
    own, other = free_port(), free_port()
    joined = Network(listen=f":{own}", connect=[f"localhost:{own}, {other}"])
    assert joined.addresses(is_mapper=True) == ([Address("127.0.0.1", own)], [Address("127.0.0.1", other)])
    with socket.create_server(("127.0.0.1", own)), pytest.raises(InputError, match="the port is taken"):
        joined.addresses(is_mapper=True)


def test_with_no_options_members_meet_on_loopback_and_scout_for_nobody(monkeypatch):
    monkeypatch.setattr(network, "DEFAULT_PORTS", (free_port(), free_port()))
    with ExitStack() as stack:
        wires = [
            stack.enter_context(closing(Transport(Network(), ["t"], is_mapper=kind))) for kind in (False, True, True)
        ]
        assert [transport.listen for transport in wires] == [
            [],
            *([Address("127.0.0.1", p)] for p in network.DEFAULT_PORTS),
        ]
        wait_until(lambda: all(len(transport.peers()) == 2 for transport in wires))
        with pytest.raises(InputError, match="are taken"):
            Transport(Network(), [], is_mapper=True)
    scouting = json.loads(str(session_config("1", None)))["scouting"]
    assert scouting["multicast"]["enabled"] is False and scouting["gossip"]["enabled"] is False


def test_a_mapper_links_only_with_members_even_if_others_trust_it(tmp_path):
    (mapper, robot), [stranger] = make_keys(tmp_path / "ours", ["mapper", "robot"]), make_keys(tmp_path, ["stranger"])
    ours, theirs, address = read_member(robot), read_member(stranger), Address("127.0.0.1", free_port())
    others = session_config("1", replace(theirs, authority=ours.authority), connect=[address])
    bare = session_config("2", ours, connect=[address])
    bare.insert_json5("transport/link/tls/enable_mtls", "false")  # it shows no certificate
    with closing(Transport(Network(mapper, listen=str(address)), ["t"], is_mapper=True)) as transport:
        for config in (others, bare):
            with pytest.raises(zenoh.ZError, match="QUIC"):
                zenoh.open(config).close()
        with zenoh.open(session_config("3", ours, connect=[address])) as member:
            assert wait_until(lambda: member.put("t", b"hello") or transport.take())[0].payload == b"hello"
            assert wait_until(transport.peers) == {"3"}


def test_nothing_passes_to_a_server_whose_certificate_is_trusted_but_not_the_swarms(tmp_path):
    """The node's second authority stands in for the web's, which Zenoh trusts as well."""
    (mapper, robot), [public] = make_keys(tmp_path / "ours", ["mapper", "robot"]), make_keys(tmp_path, ["public"])
    ours, theirs, heard = read_member(robot), read_member(public), ([], [])
    servers = replace(theirs, authority=ours.authority, common_name=ours.common_name), read_member(mapper)
    addresses = [Address("127.0.0.1", free_port()) for _ in servers]
    with ExitStack() as stack:
        for name, server, address, samples in zip("12", servers, addresses, heard, strict=True):
            session = stack.enter_context(zenoh.open(session_config(name, server, listen=[address])))
            session.declare_subscriber("t", samples.append)
        trusting = replace(ours, authority=ours.authority + theirs.authority)
        node = stack.enter_context(zenoh.open(session_config("3", trusting, connect=addresses)))
        wait_until(lambda: node.put("t", b"secret") or len(heard[1]) > 10)
        assert len(node.info.peers_zid()) == 2 and not heard[0]


def test_a_link_comes_back_with_its_mapper(tmp_path):
    (mapper, robot), address = make_keys(tmp_path, ["mapper", "robot"]), f":{free_port()}"
    with closing(Transport(Network(robot, connect=address), ["to"], is_mapper=False)) as node:
        for _ in range(2):
            with closing(Transport(Network(mapper, listen=address), ["t"], is_mapper=True)) as transport:
                wait_until(lambda transport=transport: node.put("t", b"hello") or transport.take())
