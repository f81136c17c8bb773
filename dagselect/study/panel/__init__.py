"""The choices, verdicts and audit findings that are particular to panels."""
