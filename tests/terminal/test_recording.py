import json

import pytest

from containment.errors import ContainmentError
from containment.terminal.player import Player
from containment.terminal.recording import CastEvent, Recorder, read_events


def record(path, *outputs, **options):
    recorder = Recorder(path, 40, 5, **options)
    for output in outputs:
        recorder.output(output)
        recorder.flush()
    recorder.close()


def output_of(path):
    return b"".join(frame.output for frame in read_events(path))


def test_a_character_cut_between_reads_is_recorded_whole(tmp_path):
    record(path := tmp_path / "cast", "世".encode()[:1], "世".encode()[1:])
    assert output_of(path) == "世".encode()
    assert json.loads(path.read_text().splitlines()[0]).items() >= {"version": 2, "width": 40}.items()
    assert path.stat().st_mode & 0o777 == 0o600


def test_it_goes_on_after_a_kill_at_any_byte(tmp_path):
    record(path := tmp_path / "cast", b"first")
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        record(path, b"second")
        times = [frame.time for frame in read_events(path)]
        assert output_of(path).endswith(b"second") and times == sorted(times)
    assert output_of(path).startswith(b"first")


def test_it_stops_at_its_limit_and_says_so(tmp_path):
    record(path := tmp_path / "cast", *[b"x" * 100] * 100, max_bytes=1000)
    size = path.stat().st_size
    record(path, b"more", max_bytes=1000)
    assert 1000 < size == path.stat().st_size < 1300
    assert "limit" in list(read_events(path))[-1].marker


def test_a_recording_that_cannot_be_written_does_not_stop_the_run(tmp_path):
    record(tmp_path / "absent" / "cast", b"x")
    assert not any(tmp_path.iterdir())


def test_damaged_lines_are_passed_over_and_another_format_is_refused(tmp_path):
    record(path := tmp_path / "cast", b"a")
    path.write_text(path.read_text() + 'junk\n[NaN,"o","x"]\n[1,"r","0x99999"]\n[1,"o",5]\n[2,"o","b"]\n')
    assert output_of(path) == b"ab"
    path.write_text('{"version": 3, "width": 80, "height": 24}\n')
    with pytest.raises(ContainmentError, match="version 2"):
        output_of(path)


def test_the_player_shortens_pauses_and_seeks_both_ways():
    player = Player([CastEvent(0, size=(20, 3)), CastEvent(1, b"one"), CastEvent(600, b" two")])
    assert player.length == 3
    for time, text in ((3, "one two"), (1.5, "one"), (0, ""), (99, "one two")):
        player.seek(time)
        assert player.emulator.contents() == text


@pytest.mark.slow
def test_every_character_comes_back_and_output_stays_before_a_resize(tmp_path):
    every = "".join(map(chr, range(0x2100))).encode() * 9
    recorder = Recorder(path := tmp_path / "cast", 40, 5)
    for data in (every, every, b"last"):
        recorder.output(data)
    recorder.resize(50, 6)
    recorder.close()
    assert output_of(path) == every * 2 + b"last" and list(read_events(path))[-1].size == (50, 6)
