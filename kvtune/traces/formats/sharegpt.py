"""ShareGPT: whole conversations without times, read as one request per reply."""

from kvtune.traces.fields import Fields
from kvtune.traces.sources import Source
from kvtune.traces.text.bodies import chat_of
from kvtune.traces.text.conversations import add_conversation
from kvtune.traces.text.reader import TextReader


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
