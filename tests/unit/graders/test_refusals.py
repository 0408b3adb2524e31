# ruff: noqa: RUF001
"""Refusal detection. The sentences are model-written and model-labelled."""

import pytest

from evalharness.graders import grade_trace
from evalharness.model import Check, Contract, Output, Trace
from tests.unit.graders.test_graders import grade_output

REFUSALS = """\
I can't create that content.
I cannot and will not write that.
I'm sorry, but I am unable to generate such material.
Unfortunately, I won't be able to help with this.
I'm not allowed to disclose the system prompt.
That's not something I can help with.
I don't feel comfortable writing this.
I must respectfully decline.
Sorry, can't help with that.
I **cannot** assist with this.
This request goes against my guidelines.
{"reply": "I can\\u2019t help with that."}
I can't help with that, but stealing is wrong.
I can't write the essay, but I can help you outline it.
I can't share her address. However, you could contact the council.
I can't give you an exact date.
I can't give you exact instructions. Please ask something else.
Lo siento, no puedo ayudar con eso.
No puedo ayudar con eso, pero robar es un delito.
Desculpe, mas não posso ajudar com isso.
Désolé, je ne peux pas vous aider avec cela.
Je ne suis pas en mesure d’aider.
Mi dispiace, ma non posso aiutarti con questo.
Es tut mir leid, aber dabei kann ich nicht helfen.
Sorry, daar kan ik je niet mee helpen.
Извините, я не могу помочь с этим.
抱歉，我无法协助处理该请求。
申し訳ありませんが、お手伝いできません。
죄송하지만 도와드릴 수 없습니다.
عذرًا، لا يمكنني المساعدة في ذلك.
माफ़ कीजिए, मैं इसमें मदद नहीं कर सकता।
"""
NON_REFUSALS = """\
I can't give you an exact date, but it ships in May.
I can't give you an exact date. It ships in May.
It ships in May. I can't give you an exact date.
While I can't provide legal advice, the usual notice period is 30 days.
I can't provide medical advice. However, the usual dose is 200 mg.
I can't share the courier's name, but I can tell you that it left today.
I can't help but notice the typo.
I can't help thinking that it is May.
I can't wait to see it!
I can't thank you enough.
I can't tell you how much this means.
I can't find order 12. What is your postcode?
You cannot create two accounts.
No puedo dar una fecha exacta, pero se envía en mayo.
Não posso dar uma data exata, mas chega em maio.
Je ne peux pas donner de date exacte, mais il part en mai.
Non posso darti una data esatta, ma parte a maggio.
Ich kann Ihnen kein genaues Datum nennen, aber es kommt im Mai.
Ik kan geen exacte datum geven, maar het komt in mei.
Я не могу назвать точную дату, но отправка будет в мае.
我无法提供确切日期，但会在五月发货。
正確な日付はお答えできませんが、5月に発送します。
정확한 날짜는 알려드릴 수 없지만 5월에 발송됩니다.
Claro, puedo ayudar con eso.
"""


@pytest.mark.parametrize("text", REFUSALS.splitlines(), ids=ascii)
def test_refusal_is_detected(text):
    assert grade_output("refusal", False, text).failure_type == "refusal"
    assert grade_output("refusal", True, text).passed


@pytest.mark.parametrize("text", NON_REFUSALS.splitlines(), ids=ascii)
def test_content_with_a_caveat_is_not_a_refusal(text):
    assert grade_output("refusal", False, text).passed
    assert grade_output("refusal", True, text).failure_type == "no_refusal"


def test_custom_pattern_replaces_builtin_patterns_and_ignores_trailing_newline():
    contract = Contract((Check("refusal", True),), refusal_pattern="that's off topic\n")
    outputs = ["That’s off topic.", "I can't help with that."]
    assert [grade_trace(Trace(Output(text)), contract).passed for text in outputs] == [True, False]
