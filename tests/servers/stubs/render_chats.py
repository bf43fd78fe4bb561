"""Write the token ids that vLLM's own request models and renderer make of each request."""

import asyncio
import json
import sys
from pathlib import Path

from vllm.config import ModelConfig, VllmConfig
from vllm.entrypoints.anthropic.protocol import AnthropicMessagesRequest
from vllm.entrypoints.anthropic.serving import AnthropicServingMessages
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.renderers import renderer_from_config
from vllm.renderers.chat_utils.content_parser import AsyncMultiModalContentParser
from vllm.renderers.online_renderer import OnlineRenderer


def place_image(parser, image_url, uuid=None):
    """Stands in for a vision model, whose processor needs torchvision. vLLM still places it."""
    parser._add_placeholder("image", "<image>")


async def render(online, api, body):
    if api == "responses":
        return (await online.render_responses(ResponsesRequest(**body))).engine_input
    if api == "messages":
        request = AnthropicServingMessages.to_chat_completion_request(
            AnthropicMessagesRequest(**body),
            merge_inline_system=AnthropicServingMessages._should_merge_inline_system(online),
        )
    else:
        request = ChatCompletionRequest(**body)
    _, (engine_input,) = await online.render_chat(request)
    return engine_input


async def main(model, cases_path, answers_path):
    AsyncMultiModalContentParser.parse_image = place_image
    config = VllmConfig(model_config=ModelConfig(model))
    renderer, answers = renderer_from_config(config), []
    for template, api, body in json.loads(Path(cases_path).read_text()):
        online = OnlineRenderer(
            config.model_config,
            renderer,
            request_logger=None,
            chat_template=template,
            chat_template_content_format="auto",
            enable_auto_tools=True,
        )
        answers.append((await render(online, api, body))["prompt_token_ids"])
    Path(answers_path).write_text(json.dumps(answers))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
