"""ShareGPT: whole conversations without times, read as one request per reply.

Entries are independent, so a long chat that was split over several loses its history at each split.
"""

from kvtune.traces.formats.text.bodies import chat_of
from kvtune.traces.formats.text.conversations import add_conversation
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.io.fields import Fields


class ShareGptReader(TextReader):
    default_time_unit = "s"

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        return isinstance(first.get("conversations"), list)

    def add_calls_of(self, fields: Fields) -> None:
        if messages := fields.array("conversations"):
            add_conversation(self, chat_of(messages, fields), fields)
        else:
            self.leave_out("empty_conversations")


READER = ShareGptReader
