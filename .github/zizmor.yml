rules:
  unpinned-uses:
    config:
      policies:
        actions/*: ref-pin
        OWNER/evalharness: ref-pin # in the workflow that `init` writes
        OWNER/evalharness/composite: ref-pin # in the workflow that `init` writes
        "*": hash-pin
