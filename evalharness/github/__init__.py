"""The GitHub REST API and the workflow commands of the Actions runner."""
