import pytest

from eigenstream.io import InputError, read_positions


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, **keywords):
        (tmp_path / "nodes.csv").write_text(text, encoding="utf-8")
        return read_positions(tmp_path / "nodes.csv", *arguments, **keywords)

    return read


@pytest.mark.parametrize(
    ("text", "geographic"),
    [
        ("x,y\n0,5\n1,6\n2,7\n", False),
        ("0,5\n1,6\n2,7\n", False),
        ("0 5\n1 6\n2 7\n", False),
        ("node,Y (m),X (m),z\n1,5,0,9\n2,6,1,9\n3,7,2,9\n", False),
        ("\ufeffName;Longitude;Latitude\r\na;5,0;0,0\r\nb;6,0;1,0\r\nc;7,0;2,0\r\n", True),
        ("station,gps_lat,gps_lng,height\n11,0,5,30\n12,1,6,40\n13,2,7,35\n", True),
    ],
)
def test_coordinates_are_found_by_their_names(read, text, geographic):
    found = read(text)
    assert found.coordinates.tolist() == [[0, 5], [1, 6], [2, 7]]
    assert found.geographic == geographic


@pytest.mark.parametrize(
    ("names", "channels"),
    [
        (["Gate", "roof", "pond"], ["pond", "gate"]),
        (["001001", "001002", "001003"], ["001003", "001001"]),
        (["1001", "1002", "1003"], ["001003", "001001"]),
    ],
)
def test_rows_are_picked_and_ordered_by_the_channels_names(read, names, channels):
    found = read("sensor_id,x,y\n" + "".join(f"{n},{i},5\n" for i, n in enumerate(names)), channels)
    assert found.coordinates.tolist() == [[2, 5], [0, 5]]
    assert found.matched


def test_rows_count_in_order_for_channels_without_names(read):
    found = read("id,x,y\n0,3,5\n1,4,6\n", ["1", "2"], named=False)
    assert (found.coordinates.tolist(), found.matched) == ([[3, 5], [4, 6]], False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,y\na,0,1\nc,1,2\n", "one row for 'b'"),
        ("id,x,y\na,0,1\nb,1,2\nb,3,3\n", "one row for 'b'"),
        ("x,y\n0,1\n1,2\n2,2\n", "3 positions for 2 channels"),
        ("x,y\n0,1\n1,\n", "lacks a coordinate"),
        ("p,q,r\n0,1,7\n5,2,3\n", "Call two of them"),
    ],
)
def test_doubtful_tables_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, ["a", "b"])
