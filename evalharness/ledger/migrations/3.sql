-- No table changes. A step in `attempts.steps` may now store its request as a difference from an earlier step's
-- (ledger/steps.py), which older versions cannot read.
SELECT 1;
