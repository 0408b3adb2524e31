"""A small agent on the OpenAI SDK: it looks an order up, and may refund it."""

import json

from openai import OpenAI

MODEL = "gpt-6-luna"
ORDERS = {"A-12": {"status": "delivered", "cents": 450}, "B-7": {"status": "shipping", "cents": 900}}
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": "look_up", "description": "Find an order.", "parameters": ORDER}},
    {"type": "function", "function": {"name": "refund", "description": "Refund an order.", "parameters": ORDER}},
]
client = OpenAI()


def use_tool(name: str, order: str) -> dict:
    return ORDERS.get(order, {"error": "no such order"}) if name == "look_up" else {"refunded": order}


def answer(prompt: str, shop: str = "our shop") -> str:
    system = f"You help the customers of {shop}. Look an order up first, and refund it only if it was delivered."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    for _ in range(5):
        # This model accepts tools on chat completions only without reasoning.
        completion = client.chat.completions.create(
            model=MODEL, messages=messages, tools=TOOLS, reasoning_effort="none"
        )
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = use_tool(call.function.name, **json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    return "Sorry, I could not finish that."
