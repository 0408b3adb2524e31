import json
import sys

prompt, options, context = map(json.loads, sys.argv[1:])
print(json.dumps({"said": prompt[1]["content"], "tone": options["config"]["tone"], "form": context["vars"]["form"]}))
