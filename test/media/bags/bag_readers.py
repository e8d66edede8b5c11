from cmnet_ros.media.bags.reader import open_bag
from cmnet_ros.media.bags.records import CorruptionRecord


def read_messages_and_warnings(path):
    """Return each message's (topic, time_ns, payload), and the data loss warning or ''."""
    with open_bag(path) as bag:
        warning = ' '.join(
            record.cause for record in bag.read_records() if isinstance(record, CorruptionRecord)
        )
        return [
            (message.topic.name, message.time_ns, message.payload)
            for message in bag.read_messages()
        ], warning


def get_recorded_messages(builder):
    return [(topic, time_ns, data) for topic, _, time_ns, data in builder.entries]
