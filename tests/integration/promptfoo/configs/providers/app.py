import json


async def reply(prompt, options, context):
    found = {"said": json.loads(prompt)[1]["content"], "tone": options["config"]["tone"]}
    return {"output": found if context["vars"]["form"] == "object" else json.dumps(found)}
