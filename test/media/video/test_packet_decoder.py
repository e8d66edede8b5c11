import random

import numpy as np
import pytest
from media.video.packet_streams import (
    FRAME_PERIOD_NS,
    Packet,
    decode_frames,
    encode_packets,
)

from cmnet_ros.media.video.packet_decoder import PacketDecoder

B_FRAMES = 'bframes=3:keyint=12'
STREAMS = [
    ('h264', ''),
    ('h264', B_FRAMES),
    ('h264', f'{B_FRAMES}:open-gop=1'),
    ('h264', 'slices=3:cabac=0:8x8dct=0:weightp=0'),
    ('h264', 'interlaced=1'),
    ('h264', f'cqm4={",".join(map(str, range(10, 26)))}'),
    ('h264', 'intra-refresh=1:keyint=16'),
    ('hevc', ''),
    ('hevc', B_FRAMES),
    ('hevc', f'{B_FRAMES}:open-gop=0'),
]


def decode_packets(codec, packets, period_ns=FRAME_PERIOD_NS, decoder=None):
    """Return the outputs, whose `context` is the index that the encoder gave their packet."""
    decoder = decoder or PacketDecoder()
    outputs = [
        output
        for packet in packets
        for output in decoder.decode_packet(
            codec, packet.data, packet.index * period_ns, packet.index
        )
    ]
    return outputs + decoder.flush_frames()


def get_intact_indexes(codec, all_packets, packets, **options):
    """Decode `packets`, and require each frame to equal that of the complete stream."""
    expected_frames = decode_frames(codec, [packet.data for packet in all_packets])
    outputs = decode_packets(codec, packets, **options)
    for output in outputs:
        expected = expected_frames[output.context].to_ndarray()
        assert np.array_equal(output.frame.to_ndarray(), expected), output.context
    return [output.context for output in outputs]


@pytest.mark.parametrize(('codec', 'parameters'), STREAMS)
def test_every_frame_keeps_the_context_of_its_packet(codec, parameters):
    packets = encode_packets(codec, 80, parameters)
    assert get_intact_indexes(codec, packets, packets) == list(range(80))


@pytest.mark.parametrize(('codec', 'parameters'), STREAMS)
def test_joining_and_random_losses_give_no_corrupt_frame(codec, parameters):
    packets = encode_packets(codec, 80, parameters)
    generator = random.Random(0)
    for _ in range(12):
        start = generator.randrange(1, 40)
        count = generator.choice([1, 1, 2, 5, 16])
        for remaining in packets[start:], packets[:start] + packets[start + count :]:
            decoder = PacketDecoder()
            indexes = get_intact_indexes(codec, packets, remaining, decoder=decoder)
            assert indexes == sorted(indexes)
            assert indexes[-6:] == list(range(74, 80))
            assert decoder.skipped_count == len(remaining) - len(indexes)


@pytest.mark.parametrize('codec', ['h264', 'hevc'])
@pytest.mark.parametrize('period_ns', [0, FRAME_PERIOD_NS])
def test_only_the_frames_up_to_the_next_keyframe_are_skipped(codec, period_ns):
    packets = encode_packets(codec, 80)
    indexes = get_intact_indexes(codec, packets, packets[3:14] + packets[15:], period_ns=period_ns)
    assert indexes == [*range(10, 14), *range(20, 80)]


@pytest.mark.parametrize(
    ('parameters', 'lost_indexes', 'keyframe_index'),
    [('keyint=40', range(10, 26), 40), ('keyint=17', [34], 51), ('', range(15, 25), 30)],
)
def test_loss_with_continuous_frame_numbers_is_detected(parameters, lost_indexes, keyframe_index):
    packets = encode_packets('h264', 80, parameters)
    remaining = [packet for packet in packets if packet.index not in lost_indexes]
    expected = [*range(lost_indexes[0]), *range(keyframe_index, 80)]
    assert get_intact_indexes('h264', packets, remaining) == expected


@pytest.mark.parametrize('codec', ['h264', 'hevc'])
def test_loss_of_a_non_reference_frame_costs_no_other(codec):
    packets = encode_packets(codec, 80, B_FRAMES)
    remaining = [packet for packet in packets if packet.index != 5]
    assert get_intact_indexes(codec, packets, remaining) == [*range(5), *range(6, 80)]


def test_truncated_h264_frame_is_skipped_with_its_dependents():
    packets = list(encode_packets('h264', 80))
    packets[20] = packets[20]._replace(data=packets[20].data[:-200])
    indexes = get_intact_indexes('h264', encode_packets('h264', 80), packets)
    assert indexes == [*range(20), *range(30, 80)]


def test_jittery_stamps_skip_no_frame():
    generator = random.Random(0)
    packets = [
        packet._replace(index=packet.index + generator.uniform(0, 0.45))
        for packet in encode_packets('h264', 80)
    ]
    assert len(decode_packets('h264', packets)) == 80


def test_repeated_first_keyframe_skips_no_frame():
    packets = encode_packets('h264', 80)
    assert len(decode_packets('h264', packets[:1] * 9 + packets, 2 * FRAME_PERIOD_NS)) == 89


def test_size_and_codec_may_change():
    decoder = PacketDecoder()
    segments = [('h264', (64, 48)), ('h264', (96, 64)), ('hevc', (64, 48)), ('hevc', (96, 64))]
    outputs = [
        output
        for codec, size in segments
        for packet in encode_packets(codec, 6, B_FRAMES, size)
        for output in decoder.decode_packet(codec, packet.data, 0, (size, packet.index))
    ] + decoder.flush_frames()
    expected = [(size, index) for _, size in segments for index in range(6)]
    assert [output.context for output in outputs] == expected
    assert all((output.frame.width, output.frame.height) == output.context[0] for output in outputs)


@pytest.mark.parametrize(('codec', 'slice_header'), [('h264', b'\x65'), ('hevc', b'\x28\x01')])
def test_parameter_sets_may_have_a_packet_of_their_own(codec, slice_header):
    first, *others = packets = encode_packets(codec, 80)
    offset = first.data.index(b'\0\0\1' + slice_header)
    split = [Packet(0, first.data[:offset], False), Packet(0, first.data[offset:], True), *others]
    assert get_intact_indexes(codec, packets, split) == list(range(80))


@pytest.mark.parametrize('is_stamped_in_decoding_order', [False, True])
def test_display_times_of_b_frames_are_evenly_spaced(is_stamped_in_decoding_order):
    packets = encode_packets('h264', 80, B_FRAMES)
    if is_stamped_in_decoding_order:
        packets = [packet._replace(index=index) for index, packet in enumerate(packets)]
    times_ns = [output.display_time_ns for output in decode_packets('h264', packets)]
    assert times_ns == [index * FRAME_PERIOD_NS for index in range(80)]


@pytest.mark.parametrize('codec', ['h264', 'hevc'])
def test_decoding_recovers_from_random_damage(codec):
    packets = encode_packets(codec, 80)
    generator = random.Random(0)
    decoder = PacketDecoder()
    for _ in range(400):
        data = bytearray(generator.choice(packets[:11]).data)
        for _ in range(3):
            data[generator.randrange(min(len(data), 100))] = generator.randrange(256)
        length = generator.choice([len(data), generator.randrange(40)])
        decoder.decode_packet(codec, bytes(data[:length]), 0, -1)
    decoder.flush_frames()
    outputs = decode_packets(codec, packets, decoder=decoder)
    assert [output.context for output in outputs][-70:] == list(range(10, 80))
