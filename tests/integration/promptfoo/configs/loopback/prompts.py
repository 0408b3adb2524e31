def ask(context):
    return [{"role": "system", "content": "Repeat."}, {"role": "user", "content": context["vars"]["word"]}]
