from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.direction.scenes import RATE, SQUARE, recording

MICS = "x,y\n0.02285,0.02285\n-0.02285,0.02285\n-0.02285,-0.02285\n0.02285,-0.02285\n"
SOUND = recording(SQUARE, [70], [30], seconds=1)


@pytest.fixture
def doa(run):
    soundfile.write("sound.wav", SOUND, RATE)
    Path("mics.csv").write_text(MICS)
    return lambda *more, file="sound.wav": run("doa", file, "--positions", "mics.csv", *more)


def azimuth(result):
    assert result.status == 0, result.err
    (source,) = result.json[0]["sources"]
    return source["azimuth"]


def test_bearings_are_printed_over_time_and_plotted(doa):
    result = doa("-k", "2", "--plot", "bearings.png")
    header, *rows, last = [line.split() for line in result.out.splitlines()]
    assert header[:5] == ["seconds", "azimuth_1", "elevation_1", "share_1", "azimuth_2"]
    assert [float(row[1]) for row in rows] == pytest.approx([70] * 10, abs=1)
    assert rows[-1][4:] == ["-"] * 3
    assert last[0] == "Overall:"
    assert [float(word.strip("°,")) for word in last[2:5:2]] == pytest.approx([70, 30], abs=1)
    assert "3750 Hz" in result.err
    assert Path("bearings.png").read_bytes().startswith(b"\x89PNG")


def test_json_and_the_output_file_agree(doa):
    (result,) = doa("--json", "--no-elevation", "--output", "out.csv").json
    table = np.genfromtxt("out.csv", delimiter=",", names=True)
    assert table.dtype.names == ("seconds", "azimuth_1", "share_1")
    assert table["azimuth_1"] == pytest.approx(np.ravel(result["azimuth"]))
    assert result["elevation"] is None


def test_rotating_the_channels_turns_the_bearing(doa):
    assert azimuth(doa("--json", "--columns", "4,1,2,3")) == pytest.approx(160, abs=1)


def test_a_table_needs_its_sample_rate(doa):
    np.save("sound.npy", SOUND)
    assert "--sample-rate" in doa(file="sound.npy").err
    found = doa("--json", "--sample-rate", "16000", file="sound.npy")
    assert azimuth(found) == pytest.approx(70, abs=1)


def test_silence_is_said_to_have_no_source(doa):
    soundfile.write("sound.wav", 0 * SOUND, RATE)
    assert "no source" in doa("--plot", "nothing.svg").out
    assert doa("--json").json[0]["sources"] == []


@pytest.mark.parametrize(
    "text",
    [
        MICS.removeprefix("x,y\n"),
        "\ufeff" + MICS.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        MICS.replace("x,y", "X (mm),Y (mm)").replace("0.02285", "22.85"),
        "name,z_cm,y_cm,x_cm\na,90,2.285,2.285\nb,90,2.285,-2.285\nc,90,-2.285,-2.285\n"
        "d,90,-2.285,2.285\n",
        "channel,x,y\n3,-.02285,-.02285\n1,.02285,.02285\n4,.02285,-.02285\n2,-.02285,.02285\n",
        "channel,x,y\n4,.02285,-.02285\n3,-.02285,-.02285\n2,-.02285,.02285\n1,.02285,.02285\n",
    ],
)
def test_positions_as_people_save_them(doa, text):
    expected = azimuth(doa("--json"))
    Path("mics.csv").write_bytes(text.encode())
    assert azimuth(doa("--json")) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 .02 .02\n2 -.02 .02\n3 -.02 -.02\n4 .02 -.02\n", "Add a header"),
        (MICS + "0,0\n", "5 positions, and sound.wav has 4 channels"),
        (MICS.replace("0.02285", "22.85"), "in metres"),
        (MICS.replace("x,y", "x (in),y (in)"), "not m, cm or mm"),
        (MICS.replace("x,y", "radius,angle"), "called x, y"),
        (MICS.replace("\n-0.02285,0.02285", "\n-0.02285,"), "row 2"),
    ],
)
def test_bad_positions_name_their_cause(doa, text, cause):
    Path("mics.csv").write_text(text)
    result = doa()
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


def test_bad_requests_name_their_cause_and_lose_nothing(doa):
    soundfile.write("short.wav", SOUND[:500], RATE)
    assert "too short" in doa("--output", "out.csv", file="short.wav").err
    assert not Path("out.csv").exists()
    assert "alias above 3753 Hz" in doa("--max-frequency", "6000").err
    assert ".png" in doa("--plot", "plot.txt").err
    assert doa("--output", "mics.csv").status == 2
    assert Path("mics.csv").read_text() == MICS


def test_a_table_on_standard_output_has_it_to_itself(doa):
    result = doa("--output", "-")
    assert {line.count(",") for line in result.out.splitlines()} == {3}
    assert "Overall" in result.err
    assert doa("--output", "-", "--json").status == doa("--output", "b.png").status == 2
