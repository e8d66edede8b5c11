import io
import random
import struct
from itertools import chain, islice

import av
import pytest
from media.capture.stream_senders import generate_rtp_frames, mux_datagrams
from media.video.packet_streams import decode_frames, encode_packets

from cmnet_ros.media.capture.rtp import RtpDepacketizer, extract_mpegts

START_CODE = b'\0\0\0\1'


@pytest.fixture(scope='module')
def frames():
    return list(islice(generate_rtp_frames(), 12))


def depacketize(datagrams):
    depacketizer = RtpDepacketizer()
    return [frame for datagram in datagrams for frame in depacketizer.add_packet(datagram)]


def make_packet(sequence, timestamp, payload, marker=False, flags=0x80):
    return struct.pack('!BBHII', flags, 96 | marker << 7, sequence % 65536, timestamp, 7) + payload


def test_each_frame_is_emitted_on_its_last_packet_and_decodes(frames):
    depacketizer = RtpDepacketizer()
    encoded_frames = []
    for count, datagrams in enumerate(frames, 1):
        assert len(datagrams) > 1
        encoded_frames += [
            frame for datagram in datagrams for frame in depacketizer.add_packet(datagram)
        ]
        assert len(encoded_frames) == count
    assert [index for index, frame in enumerate(encoded_frames) if frame.is_keyframe] == [0, 10]
    with av.open(
        io.BytesIO(b''.join(frame.data for frame in encoded_frames)), format='h264'
    ) as stream:
        assert [frame.is_corrupt for frame in stream.decode()] == [False] * 12


def test_reordered_and_duplicate_packets_give_the_same_frames(frames):
    shuffle = random.Random(0).sample
    shuffled = frames[:1] + [shuffle(frame * 2, 2 * len(frame)) for frame in frames[1:]]
    assert depacketize(chain(*shuffled)) == depacketize(chain(*frames))


def test_a_lost_packet_affects_only_its_own_frame(frames):
    expected = depacketize(chain(*frames))
    for lost_datagram in frames[5]:
        actual = depacketize(
            datagram for datagram in chain(*frames) if datagram is not lost_datagram
        )
        assert (actual[:5], actual[-6:]) == (expected[:5], expected[-6:])


def test_fragments_are_joined_across_sequence_number_wraparound():
    fragments = b'\x7c\x85ab', b'\x7c\x05cd', b'\x7c\x45ef'
    [frame] = depacketize(
        make_packet(65535 + index, 0, fragment, marker=index == 2)
        for index, fragment in enumerate(fragments)
    )
    assert frame.data == START_CODE + b'\x65abcdef'


def test_csrcs_header_extension_and_padding_are_stripped():
    payload = b'csrc' + b'\xbe\xde\0\1more' + b'\x41video' + b'\0\0\3'
    assert (
        depacketize([make_packet(0, 0, payload, marker=True, flags=0xB1)])[0].data
        == START_CODE + b'\x41video'
    )


def test_without_a_marker_bit_a_frame_is_emitted_when_the_next_starts():
    actual = depacketize(
        make_packet(index, 3000 * index, bytes([0x41, index + 1])) for index in range(3)
    )
    assert [frame.data for frame in actual] == [START_CODE + b'\x41\1', START_CODE + b'\x41\2']


def test_a_sender_restart_with_the_same_ssrc_loses_no_frame():
    actual = depacketize(
        make_packet(index, index, b'\x41%d' % index, marker=True) for index in (30000, 30001, 5, 6)
    )
    assert [int(frame.data[5:]) for frame in actual] == [30000, 30001, 5, 6]


def test_corrupt_datagrams_do_not_affect_later_frames(frames):
    rng = random.Random(1)
    expected = depacketize(chain(*frames))
    other_datagrams = list(chain(*islice(generate_rtp_frames(), 2)))
    for _ in range(200):
        corrupted = [bytearray(datagram[: rng.randrange(1, 60)]) for datagram in other_datagrams]
        for datagram in corrupted:
            datagram[rng.randrange(min(16, len(datagram)))] = rng.randrange(256)
        assert depacketize(chain(map(bytes, corrupted), *frames))[-12:] == expected


def test_the_codec_is_detected_and_each_frame_decodes_as_it_was_sent():
    depacketizer = RtpDepacketizer()
    for codec in 'hevc', 'h264', 'hevc':
        packets = encode_packets(codec)
        datagrams = chain(*mux_datagrams('rtp', codec, packets))
        actual = [frame for datagram in datagrams for frame in depacketizer.add_packet(datagram)]
        assert depacketizer.codec_name == codec
        assert [frame.is_keyframe for frame in actual] == [sent.is_keyframe for sent in packets]
        assert (actual[3].stamp_s - actual[0].stamp_s) == pytest.approx(0.1)
        decoded, expected = (
            [frame.to_ndarray().tobytes() for frame in decode_frames(codec, payloads)]
            for payloads in ((frame.data for frame in actual), (sent.data for sent in packets))
        )
        assert decoded == expected


def test_random_payloads_raise_nothing_and_are_not_taken_for_mpegts():
    rng = random.Random(2)
    first_bytes = 0x62, 0x60, 0x42, 0x7C, 0x78, 0x65, 0
    datagrams = [
        make_packet(index, index // 2, bytes([rng.choice(first_bytes)]) + rng.randbytes(index % 7))
        for index in range(5000)
    ]
    assert all(frame.data.startswith(START_CODE) for frame in depacketize(datagrams))
    assert not any(map(extract_mpegts, datagrams))
