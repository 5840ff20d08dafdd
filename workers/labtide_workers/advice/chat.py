"""Talks to an OpenAI-compatible endpoint, and learns by trial which parts of the protocol it takes."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import openai

from labtide_campaign.errors import Unavailable
from labtide_workers.advice.budget import count_tokens
from labtide_workers.advice.queries import OPENAI_URL, Completion, Endpoint, Failure, Prompt

_FORMATS = ("json_schema", "json_object", "text")
_MOST_CHARACTERS = 100_000


@dataclass(frozen=True)
class Dialect:
    format: str = _FORMATS[0]
    streams: bool = False


class Chat:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._key = os.environ.get("LABTIDE_LLM_API_KEY", "").strip()
        if endpoint.url.rstrip("/") == OPENAI_URL:
            self._key = self._key or os.environ.get("OPENAI_API_KEY", "").strip()
        else:  # the client would send OpenAI's keys, headers and account ids to any host
            for name in [name for name in os.environ if name.startswith("OPENAI_")]:
                del os.environ[name]
        local = urlsplit(endpoint.url).hostname in ("localhost", "127.0.0.1", "::1")
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.url,
            api_key=self._key or "none",
            max_retries=0,  # the next result brings the next query
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not local, follow_redirects=False),
        )
        self._turns = asyncio.Semaphore(endpoint.concurrency)
        self.dialects: dict[str, Dialect] = {}
        """By model: what has worked."""

    async def complete(self, prompt: Prompt) -> Completion:
        """Under one deadline. It never raises: a failure is a completion too."""
        try:
            async with asyncio.timeout(prompt.timeout), self._turns:
                return await self._negotiate(prompt)
        except TimeoutError:
            return self._failed(Failure.TIMEOUT, f"no answer in {prompt.timeout:g} s")
        except openai.RateLimitError as error:
            return self._failed(Failure.RATE_LIMITED, error.message)
        except (openai.APIConnectionError, openai.InternalServerError) as error:
            return self._failed(Failure.UNREACHABLE, f"{self.endpoint.url}: {error.message}")
        except openai.APIStatusError as error:
            return self._failed(Failure.REFUSED, error.message)
        except Exception as error:  # the body can be anything at all
            return self._failed(Failure.INVALID_REPLY, f"not a chat completion ({type(error).__name__})")

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        try:
            async with asyncio.timeout(120), self._turns:
                model = str(self.endpoint.embedding_model)
                answer = await self._client.embeddings.create(model=model, input=list(texts), encoding_format="float")
            return [list(map(float, item.embedding)) for item, _ in zip(answer.data, texts, strict=True)]
        except Exception as error:
            raise Unavailable(f"the endpoint gave no embeddings: {self._clean(repr(error))[:300]}") from None

    async def models(self) -> list[str]:
        """Those that the endpoint lists, if it does."""
        try:
            return [self._clean(model.id) for model in (await asyncio.wait_for(self._client.models.list(), 10)).data]
        except Exception:
            return []

    async def _negotiate(self, prompt: Prompt) -> Completion:
        model = self.endpoint.model_for(prompt.purpose)
        dialect = self.dialects.get(model, Dialect())
        while True:
            try:
                completion = await self._send(model, prompt, dialect)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if "stream" in error.message.lower() and not dialect.streams:
                    dialect = replace(dialect, streams=True)
                elif prompt.schema is not None and dialect.format != _FORMATS[-1]:
                    dialect = replace(dialect, format=_FORMATS[_FORMATS.index(dialect.format) + 1])
                else:
                    raise
            else:
                self.dialects[model] = dialect
                return completion

    async def _send(self, model: str, prompt: Prompt, dialect: Dialect) -> Completion:
        """It sets no temperature and no limit on the length, because reasoning models reject them."""
        request: dict[str, Any] = {"model": model, "messages": prompt.messages}
        if prompt.schema is not None and dialect.format != "text":
            strict = {"json_schema": {"name": prompt.purpose.value, "strict": True, "schema": prompt.schema}}
            request["response_format"] = {"type": dialect.format} | (strict if dialect.format == "json_schema" else {})
        if dialect.streams:
            chunks = [chunk async for chunk in await self._client.chat.completions.create(**request, stream=True)]
            parts, usage = [chunk.choices[0].delta for chunk in chunks if chunk.choices], chunks[-1].usage
        else:
            answer = await self._client.chat.completions.create(**request)
            parts, usage = [answer.choices[0].message], answer.usage

        def joined(*fields: str) -> str:
            texts = ("".join(getattr(part, field, None) or "" for part in parts) for field in fields)
            return self._clean(next(filter(None, texts), ""))

        tagged, _, text = joined("content").rpartition("</think>")
        thinking = joined("reasoning", "reasoning_content") or tagged.replace("<think>", "").strip()
        estimate = sum(map(count_tokens, [text, thinking, *(message["content"] for message in prompt.messages)]))
        tokens = max(0, min(int(usage.total_tokens), 10**9)) if usage and usage.total_tokens else estimate
        if refusal := joined("refusal"):
            return replace(self._failed(Failure.REFUSED, refusal), tokens=tokens)
        if not text.strip():
            return Completion("", thinking, tokens, Failure.INVALID_REPLY, "the reply is empty")
        return Completion(text.strip(), thinking, tokens)

    def _failed(self, failure: Failure, detail: str) -> Completion:
        return Completion(failure=failure, detail=repr(self._clean(detail)[:300])[1:-1])

    def _clean(self, text: str) -> str:
        """Without the key, of bounded length, and fit to be stored."""
        text = text.replace(self._key, "[key]") if len(self._key) >= 8 else text
        return text[-_MOST_CHARACTERS:].encode(errors="replace").decode()
