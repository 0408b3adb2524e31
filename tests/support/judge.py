"""A suite with a judge, and scripted models for its target and its judge."""

import json

CRITERION = "The answer gives the same period as the reference."


def build_judged_case(name="returns", **keys):
    judged = {"grader": "judge", "expect": CRITERION, "reference": "30 days"}
    return {"id": name, "system_file": "prompt.txt", "prompt": f"{name}: how long?", **judged, **keys}


def build_example(output, passes):
    return {"expect": CRITERION, "prompt": "How long?", "reference": "30 days", "answer": output, "passes": passes}


EXAMPLES = [
    build_example("thirty days", True),
    build_example("a month", True),
    build_example("a week", False),
    build_example("a year", False),
]


def format_verdict(passes):
    return json.dumps({"reason": "The periods agree." if passes else "The periods differ.", "passes": passes})


def judge_correctly(output):
    return format_verdict("thirty" in output or "month" in output)


def judge_strictly(output):
    return format_verdict("thirty" in output)


def prefer_correct_output(first, second):
    return json.dumps({"reason": "One period agrees.", "better": "first" if "thirty" in first else "second"})


class Models:
    """The target and the judge on one server. By default the target echoes its system prompt."""

    def __init__(self, server):
        self.server = server
        self.judge_output = judge_correctly
        self.compare_outputs = prefer_correct_output
        self.generate_output = lambda request: request.system
        server.respond = self.respond

    def respond(self, request):
        if request.body["model"] == "m1":
            return self.generate_output(request)
        question = json.loads(request.prompt)
        if "first" in question:
            return self.compare_outputs(question["first"], question["second"])
        return self.judge_output(question["answer"])

    @property
    def questions(self):
        return [request for request in self.server.requests if request.body["model"] != "m1"]


def commit_judged_suite(repo, endpoint, cases=None, output="thirty days", target=None, **judge):
    repo.configure(endpoint.url, target, judge={"model": "j1", **judge})
    repo.write("prompt.txt", output)
    repo.write("evals/cases.jsonl", cases or [build_judged_case()])
    if "examples" in judge:
        repo.write("evals/judge.jsonl", EXAMPLES)
    repo.commit()
