"""The encoder and the decoder, over a bad radio."""

import numpy as np
import pytest

from eigenstream import ISVD, PAST, link
from eigenstream.link import wire
from tests.link.signals import ERROR, WINDOW, errors, node, receive, rms, vibration

CHANGING = np.concatenate([vibration(600, seed=1), vibration(2400, speed=1.3, seed=2)])


def is_piece(packet):
    return packet[0] >> 4 == wire.PIECE


def bases(packets):
    return len({packet[5:8] for packet in packets if is_piece(packet)})


def lacking(decoder):
    return {number for _, gap in decoder.missing for number in gap}


@pytest.fixture(scope="module")
def sent():
    packets = node().encode(CHANGING)
    return packets, {window.number: window.values for window in receive(packets)[1]}


@pytest.mark.parametrize(("error", "size"), [(0.2, 51), (0.05, 51), (0.002, 51), (0.02, 20)])
def test_error_and_size_stay_within_their_limits(error, size):
    signal = vibration(500, seed=1)
    packets = node(error=error, packet_size=size).encode(signal)
    _, windows = receive(packets)
    assert [window.number for window in windows] == list(range(500))
    assert 0.45 * error < rms(errors(windows, signal)) < 1.01 * error
    assert max(map(len, packets)) == size


def test_a_steady_machine_needs_one_basis_and_few_bytes():
    signal = vibration(2000, seed=1)
    packets = node().encode(signal)
    assert bases(packets) == 1
    assert signal.nbytes / sum(map(len, packets)) > 10


def test_a_change_is_flagged_and_sent_fully_until_a_new_basis_pays(sent):
    _, windows = receive(sent[0])
    flagged = np.flatnonzero([window.is_flagged for window in windows])
    assert flagged[0] == 600
    assert flagged[-1] < 1500
    assert errors(windows, CHANGING)[flagged].max() < ERROR
    assert 1 < bases(sent[0]) < 8
    assert np.mean([len(packet) for packet in sent[0][-300:]]) < 16


def test_a_lost_packet_costs_only_its_own_window(sent):
    packets = sent[0]
    lost = next(i for i, packet in enumerate(packets) if i > 100 and not is_piece(packet))
    decoder, windows = receive(packets[:lost] + packets[lost + 1 :])
    assert len(windows) == 2999
    assert lacking(decoder) == {int.from_bytes(packets[lost][:2]) % 4096}


@pytest.mark.parametrize("seed", range(3))
def test_lost_repeated_and_shuffled_packets_give_the_same_windows(sent, seed):
    packets, expected = sent
    random = np.random.default_rng(seed)
    order = np.repeat(range(len(packets)), random.choice(3, len(packets), p=[0.1, 0.7, 0.2]))
    order = order[np.argsort(order + 200 * random.standard_normal(len(order)))]
    decoder, windows = receive(packets[i] for i in order)
    numbers = {window.number for window in windows}
    assert len(windows) == len(numbers) > 0.87 * 3000
    assert all(np.array_equal(window.values, expected[window.number]) for window in windows)
    assert lacking(decoder) == set(range(max(numbers))) - numbers


def test_windows_wait_for_their_own_basis(sent):
    packets, expected = sent
    first = packets[0][5:8]
    decoder, windows = receive(p for p in packets if not is_piece(p) or p[5:8] == first)
    assert 600 < len(windows) < 1500 < decoder.n_waiting
    assert all(np.array_equal(window.values, expected[window.number]) for window in windows)


def test_bases_in_a_row_never_share_a_tag():
    speeds = np.resize([1.0, 1.3, 0.7], 3 * wire.N_SERIALS)
    signal = np.concatenate(
        [vibration(100, speed) * 30 ** (i % 2) for i, speed in enumerate(speeds)]
    )
    model = ISVD(4, forgetting_factor=0.9, random_state=0)
    packets = link.Encoder(model, ERROR, window=WINDOW).encode(signal)
    names = list(dict.fromkeys(int.from_bytes(p[5:8]) for p in packets if is_piece(p)))
    assert len(names) >= wire.N_SERIALS
    tags = [wire.tag_of(name, epoch) for name in names[: wire.N_SERIALS] for epoch in range(4096)]
    assert len(set(tags)) == len(tags)


def test_a_gateway_joins_late_or_sleeps_and_still_numbers_windows_rightly():
    signal = vibration(20_000, seed=1)
    packets = node().encode(signal)
    heard = packets[1000:3000] + packets[-2000:]
    decoder, windows = receive(heard)
    assert len(windows) == sum(not is_piece(packet) for packet in heard)
    assert errors(windows, signal).max() < 2 * ERROR
    assert len(decoder.missing) == 2
    assert len(lacking(decoder)) + len(windows) == 20_000


@pytest.mark.parametrize("same_start", [False, True])
def test_a_reboot_is_told_apart(same_start):
    signals = vibration(300, seed=1), vibration(300, speed=1.01, seed=2)
    if same_start:
        signals[1][:WINDOW] = signals[0][:WINDOW]
    _, windows = receive(packet for signal in signals for packet in node().encode(signal))
    for boot, signal in enumerate(signals):
        own = [window for window in windows if window.boot == boot]
        assert len(own) == 300 - (boot and same_start)  # that window passes for a repeat
        assert errors(own, signal).max() < 2 * ERROR


def two_boots(**options):
    """Signals with the same first window, and the packets of a boot on each."""
    signals = vibration(40, seed=1), vibration(40, speed=1.01, seed=2)
    signals[1][:WINDOW] = signals[0][:WINDOW]
    return signals, [node(**options).encode(signal) for signal in signals]


@pytest.mark.parametrize("error", [ERROR, 0.002], ids=["short", "in parts"])
def test_no_lost_packet_credits_a_window_to_the_wrong_boot(error):
    _, (first, second) = two_boots(error=error, packet_size=51 if error == ERROR else 30)
    sent = [{w.number: w.values for w in receive(packets)[1]} for packets in (first, second)]
    start = next(i for i, packet in enumerate(first) if not is_piece(packet))
    packets = first + second
    for lost in [i + offset for offset in (0, len(first)) for i in range(start - 1, start + 8)]:
        _, windows = receive(packets[:lost] + packets[lost + 1 :])
        assert len(windows) >= 78
        assert all(np.array_equal(w.values, sent[w.boot][w.number]) for w in windows)


def test_a_gateway_that_missed_a_boots_start_does_not_fill_it_from_the_next():
    signals, (first, second) = two_boots()
    heard = [packet for packet in first if is_piece(packet)] + first[-10:]
    decoder, windows = receive(heard + second)
    assert [window.boot for window in windows] == [0] * 10 + [1] * 40
    assert errors(windows[10:], signals[1]).max() < 2 * ERROR
    assert decoder.missing == [(0, range(30))]


def test_packets_that_are_played_again_fill_their_own_boots_gaps():
    _, (packets, _) = two_boots()
    decoder, windows = receive(packets[:-20] + packets[-15:] + packets)
    assert sorted((w.boot, w.number) for w in windows) == [(0, number) for number in range(40)]
    assert not decoder.missing


@pytest.mark.parametrize("error", [ERROR, 0.002], ids=["short", "in parts"])
def test_a_shuffled_start_is_not_taken_for_a_reboot(error):
    _, (packets, _) = two_boots(error=error)
    random = np.random.default_rng(0)
    for _ in range(10):
        _, windows = receive(
            packets[i % len(packets)] for i in random.permutation(2 * len(packets))
        )
        assert sorted((w.boot, w.number) for w in windows) == [(0, number) for number in range(40)]


def test_gaps_spikes_and_silence_leave_later_windows_unharmed():
    signal = vibration(1500, seed=1)
    scale = np.std(signal)
    signal[100 * WINDOW], signal[200 * WINDOW], signal[300 * WINDOW : 400 * WINDOW] = np.nan, 1e9, 0
    decoder, windows = receive(node().encode(signal))
    assert lacking(decoder) == {100}
    assert windows[199].is_flagged
    assert windows[199].values[0] == pytest.approx(1e9, rel=1e-4)
    assert rms(errors(windows[200:], signal)) * np.nanstd(signal) < 1.1 * ERROR * scale


@pytest.mark.parametrize("standardize", [False, True])
def test_a_fresh_node_learns_channels_of_any_units(standardize):
    units = np.geomspace(1e-6, 1e6, WINDOW) if standardize else 1e-6
    X = (vibration(3000).reshape(-1, WINDOW) + 100) * units
    tracker = ISVD(12, standardize=standardize, forgetting_factor=0.998, random_state=0)
    packets = link.Encoder(tracker, n_features=WINDOW).encode(X)
    found = np.array([window.values for window in receive(packets)[1]])
    assert rms((found - X)[500:] / X.std(axis=0)) < 1.05 * ERROR
    assert np.mean([len(packet) for packet in packets[-500:]]) < 14


def test_packets_do_not_depend_on_how_readings_arrive():
    signal, encoder = vibration(100), node()
    pieces = [packet for part in np.array_split(signal, 37) for packet in encoder.encode(part)]
    assert pieces == node().encode(signal)
    assert encoder.tracker.n_samples_seen_ == 300


def test_packets_of_the_first_nodes_are_still_decoded():
    """Never regenerate these bytes: nodes in the field send their like."""
    piece = "f00000000064e07000040001ae78ef00030001000100000005fc9f9955a39b021f7916fbc0"
    packets = [piece + "00" * 11 + "cc394f", "0000a01a991f", "e00200010dcfec99ec1014120b"]
    _, (short, flagged) = receive(map(bytes.fromhex, packets))
    assert (short.number, flagged.number, flagged.is_flagged) == (0, 2, True)
    np.testing.assert_allclose([short.values, flagged.values], [[0, 1, 1], [9, -4, 2]], atol=0.3)


def test_the_check_is_openpgps_crc():
    assert wire.checksum(b"123456789", 9) == 0x21CF02


def test_damaged_packets_never_give_a_window(sent):
    packets, random = sent[0], np.random.default_rng(0)
    decoder, _ = receive(packets[:100])
    n_refused = 0
    for packet in packets[100:2100]:
        damaged = bytearray(packet)
        damaged[random.integers(len(packet))] ^= random.integers(1, 256)
        for bad in (damaged, packet[: random.integers(len(packet))], random.bytes(len(packet))):
            try:
                assert decoder.receive(bad) == []
            except ValueError:
                n_refused += 1
    assert n_refused > 0.85 * 6000
    assert len(decoder.receive(packets[101])) == 1


def test_forged_packets_raise_nothing_but_value_errors(sent):
    random, n_decoded = np.random.default_rng(0), 0
    for _ in range(150):
        decoder = link.Decoder()
        for packet in sent[0][:30] + sent[0][640:660]:
            body = bytearray(packet[:-3])
            tag = wire.checksum(body, len(body)) ^ int.from_bytes(packet[-3:])
            if random.random() < 0.2:
                body[random.integers(len(body))] = random.integers(256)
            try:
                windows = decoder.receive(body + (wire.checksum(body, len(body)) ^ tag).to_bytes(3))
            except ValueError as error:
                assert "packet" in str(error)  # noqa: PT017
            else:
                n_decoded += len(windows)
    assert n_decoded > 1000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: link.Encoder(PAST(2)), "fitted StreamingPCA, or an ISVD"),
        (lambda: node(error=0), "`error`=0"),
        (lambda: node(packet_size=8), "from 20 to"),
        (lambda: node(window=5), "no whole number of windows"),
        (lambda: link.Encoder(ISVD(4), window=8000), "too many packets"),
        (lambda: node().encode(np.ones((4, 2))), "rows of 1 real"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
