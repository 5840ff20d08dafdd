"""Puts a query to an OpenAI-compatible endpoint, under one deadline. It never raises: a failure is a reply too."""

import asyncio
import os
from typing import Any
from urllib.parse import urlsplit

import openai

from labtide_workers.advice.prompt import messages, reply_schema
from labtide_workers.advice.queries import OPENAI_URL, Endpoint, Failure, Query, Reply
from labtide_workers.advice.replies import read_reply

_CONCURRENT = 16


class Adviser:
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
        self._turns = asyncio.Semaphore(_CONCURRENT)
        self._takes_schema = True

    async def consult(self, query: Query) -> Reply:
        timeout = query.campaign.llm.timeout
        try:
            async with asyncio.timeout(timeout), self._turns:
                completion = await self._complete(query)
            message = completion.choices[0].message
            if message.refusal:
                return self._failed(Failure.REFUSED, message.refusal)
            return read_reply(self._without_key(message.content or ""), query.campaign)
        except TimeoutError:
            return self._failed(Failure.TIMEOUT, f"no answer in {timeout:g} s")
        except openai.RateLimitError as error:
            return self._failed(Failure.RATE_LIMITED, error.message)
        except (openai.APIConnectionError, openai.InternalServerError) as error:
            return self._failed(Failure.UNREACHABLE, f"{self.endpoint.url}: {error.message}")
        except openai.APIStatusError as error:
            return self._failed(Failure.REFUSED, error.message)
        except Exception as error:  # the body can be anything at all
            return self._failed(Failure.INVALID_REPLY, f"not a chat completion ({type(error).__name__})")

    async def _complete(self, query: Query) -> Any:
        request: dict[str, Any] = {"model": self.endpoint.model, "messages": messages(query)}
        if self._takes_schema:
            schema = {"name": "advice", "strict": True, "schema": reply_schema(query.campaign)}
            try:
                response_format: Any = {"type": "json_schema", "json_schema": schema}
                return await self._client.chat.completions.create(**request, response_format=response_format)
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                pass
        completion = await self._client.chat.completions.create(**request)
        self._takes_schema = False
        return completion

    def _failed(self, failure: Failure, detail: str) -> Reply:
        return Reply(failure=failure, detail=repr(self._without_key(str(detail))[:300])[1:-1])

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
