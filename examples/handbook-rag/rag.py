"""A small RAG application: it retrieves handbook pages by keyword, and answers from them."""

import re
from pathlib import Path

from openai import OpenAI

MODEL = "gpt-6-luna"
PASSAGE_COUNT = 2
SYSTEM_PROMPT = "Answer in one sentence, using only these passages. If they lack the answer, say so."


def tokenize_text(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))


class Handbook:
    def __init__(self) -> None:
        self.client = OpenAI()
        self.pages = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("handbook/*.md"))}

    def retrieve_page_ids(self, question: str) -> list[str]:
        scores = {name: len(tokenize_text(question) & tokenize_text(text)) for name, text in self.pages.items()}
        return sorted(filter(scores.get, scores), key=scores.get, reverse=True)[:PASSAGE_COUNT]

    def answer_question(self, question: str) -> dict:
        page_ids = self.retrieve_page_ids(question)
        passages = [self.pages[page_id] for page_id in page_ids]
        system = "\n\n".join([SYSTEM_PROMPT, *passages])
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        answer = self.client.chat.completions.create(model=MODEL, messages=messages).choices[0].message.content
        return {"answer": answer, "document_ids": page_ids, "passages": passages}
