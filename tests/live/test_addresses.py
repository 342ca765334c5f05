"""Streams' addresses: names, and passwords that reach nothing but FFmpeg."""

from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birdsight.cli import main
from birdsight.core import InputError
from birdsight.io import named_streams
from birdsight.io.streams import parse_address, redact_argument, redacted, split_name

SECRET = "Zq7"


@settings(derandomize=True, deadline=None)
@given(st.text("@:/?#%&= +ä1a", max_size=4), st.text("@:/?#&=+ä1a", max_size=4), st.sampled_from(["", "?pwd=Zq7%401"]))
def test_any_password_is_hidden_and_reaches_the_camera(head, tail, query):
    password = f"Z{head}x{SECRET}{tail}"
    for typed in (password, quote(password, safe="")):
        text = f"rtsp://guard:{typed}@10.0.0.7:554/live/main{query}"
        assert SECRET not in f"{redacted(text)} {redact_argument(text)}"
        try:
            address = parse_address(redact_argument(text))
        except InputError as error:
            assert "=" in typed and SECRET not in str(error)  # it then looks like a query
        else:
            assert address.names[0] == "10.0.0.7/live/main" and SECRET not in repr(address)
            assert unquote(urlsplit(address.secret).password) == password


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        ("http://cam/video.cgi?user=a&pwd=Zq7@x&channel=2", "http://cam/video.cgi?channel=2&***"),
        ("http://cam:80/video?auth=a&Zq7", "http://cam:80/video?***"),
        ("rtsp://cam:554/user=admin_password=Zq7_channel=1_stream=0.sdp", "rtsp://cam:554/?channel=1&stream=0&***"),
        ("RTSP://Zq7@[::1]:554/a", "rtsp://***@[::1]:554/***"),
        ("rtsps://nvr:7441/Zq7abcdefghijklm?enableSrtp", "rtsps://nvr:7441/***?***"),
        ("rtsp://cam/admin/1234/live/Zq7.m3u8", "rtsp://cam/***/***/live/***"),
        ("rtsp://cam/Streaming/Channels/101", "rtsp://cam/Streaming/Channels/101"),
        ("http://cam/axis-cgi/mjpg/video.cgi", "http://cam/axis-cgi/mjpg/video.cgi"),
        ("door=rtsp://guard:Zq7", "door=rtsp://***"),
        ("door=rtsp:/guard:Zq7@cam/a", "door=***@cam/a"),
        ("rtsp://cam/realmonitor?channel=1&subtype=0", "rtsp://cam/realmonitor?channel=1&subtype=0"),
    ],
)
def test_secrets_in_other_places(text, visible):
    assert redacted(text) == visible


def test_names(monkeypatch):
    monkeypatch.setenv("GATE", "rtsp://guard:Zq7@gate/main")
    texts = ["rtsp://nvr/cam?channel=1", "rtsp://nvr/cam?channel=2", "http://pi:81/", "http://pi:82/", "webcam:0"]
    texts += ["door=http://cam/video?a=b", "/dev/video2", "env:GATE"]
    names = ["door", "gate/main", "nvr/cam?channel=1", "nvr/cam?channel=2", "pi:81", "pi:82", "video2", "webcam0"]
    assert list(named_streams([split_name(text) for text in texts])) == names
    keyed = named_streams([(None, f"rtsps://nvr:7441/live/{SECRET}{key}") for key in "ab"] + [(None, "rtsp://cam/Zq7")])
    assert [name.partition("~")[0] for name in keyed] == ["cam", "nvr:7441/live", "nvr:7441/live"]
    assert SECRET not in repr(keyed)
    with pytest.raises(InputError, match="both be camera cam\\."):
        named_streams([(None, "rtsp://cam/a?key=1"), (None, "rtsp://cam/a?key=2")])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run {} --out o", "--duration"),
        ("detect door={} --out o.parquet", "--duration"),
        ("live {0} {0} --out o", "both be camera"),
        ("live ftp://guard:Zq7@127.0.0.1/a --out o", "not ftp://"),
        ("live rtsp://guard:Zq7 --out o", "names no host"),
        ("live guard:Zq7@127.0.0.1/a --out o", "no such file"),
        ("live env:NOT_SET --out o", "NOT_SET"),
        ("live rtsp://guard:1@Zq7/a=b@127.0.0.1/a --out o", "%40"),
        ("stats {}", "no such file"),
        ("stats a {}", "extra argument"),
    ],
)
def test_refusals_do_not_repeat_the_password(command, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(command.format("rtsp://guard:Zq7@127.0.0.1/a").split())
    said = capsys.readouterr().err
    assert cause in said and SECRET not in said
    assert not list(tmp_path.iterdir())
