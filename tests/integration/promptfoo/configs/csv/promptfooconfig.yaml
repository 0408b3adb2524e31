providers: [echo]
prompts: ["{{text}}"]
tests: file://tests.csv
