"""ShareGPT: whole conversations without times, read as one request per reply."""

from kvtune.traces.formats.text.bodies import chat_of
from kvtune.traces.formats.text.conversations import add_conversation
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.io.fields import Fields
from kvtune.traces.io.sources import Source


class ShareGptReader(TextReader):
    default_time_unit = "s"

    @staticmethod
    def recognizes(source: Source) -> bool:
        first = source.first_object
        return first is not None and isinstance(first.get("conversations"), list)

    def add_calls_of(self, fields: Fields) -> None:
        if messages := fields.array("conversations"):
            add_conversation(self, chat_of(messages, fields), fields)
        else:
            self.leave_out("empty_conversations")


READER = ShareGptReader
