"""What the readers of logs with text share: messages, chat templates and tokens."""
