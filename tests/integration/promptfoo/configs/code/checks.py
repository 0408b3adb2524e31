def get_assert(output, context):
    return output == context["vars"]["wanted"]


def long_enough(output, context):
    needed = context["config"]["length"]
    return {"pass": len(output) >= needed, "score": 0.5, "reason": "its length"}


def get_transform(output, context):
    return output.split(":")[1]
