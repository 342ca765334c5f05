"""Videos cut into files as recorders name and write them."""

import struct
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import cache

import av


def unifi(moment):
    hours = moment.utcoffset() // timedelta(hours=1)
    clock = f"{(moment.hour - 1) % 12 + 1}.{moment:%M.%S}{'pm' if moment.hour >= 12 else 'am'}"
    return f"{moment.month}-{moment.day}-{moment.year}, {clock} GMT{hours:+d}"


def axis(n, a, _):
    return f"{a:%Y%m%d_%H%M%S}_B4F{a.second % 10}_ACCC8EE207A{n}"


# From a camera's number and the local start and end, the path and what birdsight calls that camera.
LAYOUTS = {
    "Hikvision USB": lambda n, a, b: (f"D0{n}_{a:%Y%m%d%H%M%S}.mp4", f"D0{n}"),
    "Hikvision iVMS": lambda n, a, b: (
        f"IP Camera{n}_Shop_Shop_{a:%Y%m%d%H%M%S}_{b:%Y%m%d%H%M%S}_{219588 + a.second}.mp4",
        f"IP Camera{n}_Shop_Shop",
    ),
    "Hikvision web": lambda n, a, b: (f"ch0{n}_{int(a.timestamp()) * 7:017d}.mp4", f"ch0{n}"),
    "Dahua .dav": lambda n, a, b: (f"NVR_ch{n}_main_{a:%Y%m%d%H%M%S}_{b:%Y%m%d%H%M%S}.dav", f"NVR_ch{n}"),
    "Dahua .mp4": lambda n, a, b: (f"NVR_ch{n}_main_{a:%Y%m%d%H%M%S}_{b:%Y%m%d%H%M%S}.mp4", f"NVR_ch{n}"),
    "Dahua folders": lambda n, a, b: (f"{a:%F}/00{n}/dav/{a:%H}/{a:%H.%M.%S}-{b:%H.%M.%S}[R][0@0][0].dav", f"ch{n}"),
    "Reolink FTP": lambda n, a, b: (f"Café floor_0{n}_{a:%Y%m%d%H%M%S}.mp4", f"Café floor_0{n}"),
    "Reolink cards": lambda n, a, b: (
        f"door {n}/Mp4Record/{a:%F}/RecM02_{'DST' * bool(a.dst())}{a:%Y%m%d_%H%M%S}_{b:%H%M%S}_6D28808_1A4{b:%S}.mp4",
        f"door {n}",
    ),
    "Axis export": lambda n, a, b: (f"{axis(n, a, b)}.mkv", f"axis-ACCC8EE207A{n}"),
    "Axis cards": lambda n, a, b: (
        f"{a:%Y%m%d}/{a:%H}/{axis(n, a, b)}/{a:%Y%m%d_%H}/{a:%Y%m%d_%H%M%S}_CB36.mkv",
        f"axis-ACCC8EE207A{n}",
    ),
    "UniFi": lambda n, a, b: (f"G4 Dome {n} {unifi(a)} - {unifi(b)}.mp4", f"G4 Dome {n}"),
    "Frigate": lambda n, a, b: (
        f"recordings/{a.astimezone(UTC):%F/%H}/till_{n}/{a.astimezone(UTC):%M.%S}.mp4",
        f"till_{n}",
    ),
    "Frigate export": lambda n, a, b: (f"till_{n}_{a:%Y%m%d_%H%M%S}-{b:%Y%m%d_%H%M%S}_k3x9{a:%S}.mp4", f"till_{n}"),
    "FFmpeg strftime": lambda n, a, b: (f"cam{n}-{a:%Y-%m-%d_%H-%M-%S}.mp4", f"cam{n}"),
    "FFmpeg .ts": lambda n, a, b: (f"cam{n}/{int(a.timestamp())}.ts", f"cam{n}"),
    "FFmpeg numbered": lambda n, a, b: (f"cam{n}_{a:%M%S}.mp4", f"cam{n}"),
}


@cache
def packets_of(video):
    """Each frame's time, whether it is a key frame, and its H.264 with start codes; and the picture's size."""
    with av.open(str(video)) as container:
        stream = container.streams.video[0]
        annex_b = av.BitStreamFilterContext("h264_mp4toannexb", stream)
        packets = [
            (packet.pts * packet.time_base, packet.is_keyframe, bytes(packet))
            for each in container.demux(stream)
            if each.size
            for packet in annex_b.filter(each)
        ]
        return packets, (stream.codec_context.width, stream.codec_context.height)


def remux(video, path, start_s, end_s, zero_s=None, metadata=()):
    """The frames from the key frame at `start_s` on, with their timestamps counted from `zero_s`, or from there."""
    with av.open(str(video)) as source, av.open(str(path), "w") as target:
        stream = source.streams.video[0]
        copy = target.add_stream_from_template(stream)
        target.metadata.update(metadata)
        first, end = (round(each / stream.time_base) for each in (start_s, end_s))
        for packet in source.demux(stream):
            if packet.size and first <= packet.pts < end:
                shift = round((start_s if zero_s is None else zero_s) / stream.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, copy
                target.mux(packet)


def local(moment, later_s):
    return datetime.fromtimestamp(round(moment.timestamp() + later_s, 3), moment.tzinfo)


def packed(fields, bits):
    return int("".join(f"{field:0{count}b}" for field, count in zip(fields, bits, strict=True)), 2).to_bytes(
        sum(bits) // 8
    )


def write_hikvision(video, path, start_s, end_s, started):
    """A program stream behind Hikvision's own header, with running timestamps and the local time in its map."""
    content = bytearray(b"IMKH\1\1\0\0\2\0\0\1".ljust(40, b"\0"))
    for time_s, is_key, data in packets_of(video)[0]:
        if not start_s - 1e-4 <= time_s < end_s - 1e-4:
            continue
        content += b"\0\0\1\xba\x44\0\4\0\4\1\1\x89\xc3\xf8"
        if is_key:
            at = local(started, float(time_s) - start_s)
            fields = at.year - 2000, *at.timetuple()[1:6], at.microsecond // 1000, 7
            descriptor = b"\x40\x0eHK\1\0" + packed(fields, (8, 4, 5, 5, 6, 6, 10, 4)) + b"\0\xff\xff\xff"
            content += b"\0\0\1\xbc\0\x1e\xe0\xff\0\x10" + descriptor + b"\0\4\x1b\xe0\0\0" + bytes(4)
        pts = round((5000 + time_s) * 90_000)
        head = b"\x80\x80\5" + packed((2, pts >> 30, 1, pts >> 15 & 32767, 1, pts & 32767, 1), (4, 3, 1, 15, 1, 15, 1))
        for first in range(0, len(data), 5000):
            body = (b"\x80\0\0" if first else head) + data[first : first + 5000]
            content += b"\0\0\1\xe0" + len(body).to_bytes(2) + body
    path.write_bytes(content)


def write_dav(video, path, start_s, end_s, started):
    """Dahua's frames, each with its local time in whole seconds and a counter of milliseconds."""
    packets, (width, height) = packets_of(video)
    rate, frames = round(len(packets) / float(packets[-1][0] - packets[0][0])), []
    for number, (time_s, is_key, data) in enumerate(packets):
        if start_s - 1e-4 <= time_s < end_s - 1e-4:
            at = local(started, float(time_s) - start_s)
            date = (at.year - 2000) << 26 | at.month << 22 | at.day << 17 | at.hour << 12 | at.minute << 6 | at.second
            extra = bytes([0x80, 0, width // 8, height // 8, 0x81, 0, 8, rate]) if is_key else b""
            length, ms = 32 + len(extra) + len(data), round(1000 * Fraction(time_s)) % 65536
            head = struct.pack("<4s4B3IH2B", b"DHAV", 0xFC + is_key, 0, 0, 0, number, length, date, ms, len(extra), 0)
            frames.append(head + extra + data + b"dhav" + struct.pack("<I", length))
    path.write_bytes(b"".join(frames))


def export(folder, layout, number, video, start_s, end_s, zero):
    """One file of the video, whose timestamp 0 was at the local time `zero`. Gives it, and its camera's name."""
    started, ended = local(zero, start_s), local(zero, end_s)
    file, camera = LAYOUTS[layout](number, started, ended)
    (path := folder / file).parent.mkdir(parents=True, exist_ok=True)
    stated = f"{started.astimezone(UTC):%FT%T.%fZ}"
    if layout.startswith("Hikvision"):
        write_hikvision(video, path, start_s, end_s, started)
    elif path.suffix == ".dav":
        write_dav(video, path, start_s, end_s, started)
    else:
        states = layout in ("FFmpeg numbered", "Frigate export", "Axis export")
        zero_s = -10 if path.suffix == ".ts" else None
        remux(video, path, start_s, end_s, zero_s, metadata={"creation_time": stated} if states else {})
    if layout == "Axis cards":
        path.with_suffix(".xml").write_text(f"<RecordingBlock><StartTime>{stated}</StartTime></RecordingBlock>")
    return path, camera
