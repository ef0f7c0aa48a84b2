import shlex

import pytest

from perdure.runtime.skills.commands import find_shell_patterns, is_allowed


@pytest.mark.parametrize(
    ("tools", "command", "expected"),
    [
        ("Read, Bash(git:*)", "git log -1", True),
        ("Bash(git:*)", "git", True),
        ("Bash(git:*)", "gitk", False),
        ("Bash(git add *) Bash(ls)", "git add a b", True),
        ("Bash(git add *) Bash(ls)", "git push", False),
        ("Bash(git add *) Bash(ls)", "ls -l", False),
        ("Bash(git:*, npm run test*)", "npm run test:unit -q", True),
        ("Bash(git add:*)", "'git add' a", False),
        ("Bash(git*)", "git=1 ls", False),
    ],
)
def test_a_pattern_allows_only_its_commands(tools, command, expected):
    assert is_allowed(shlex.split(command), find_shell_patterns(tools)) is expected


@pytest.mark.parametrize("tools", ["Bash", "Bash(*)", "Bash(git:*), shell"])
def test_a_bare_shell_is_not_confined(tools):
    assert find_shell_patterns(tools) is None
