"""The text of `--help`."""

from proxyless_cli.commands.catalog import COMMANDS, FLAGS, GROUPS, groups_of, keys_of


def _columns(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"  {name:<{width}}  {text}" for name, text in rows.items())


def overview() -> str:
    commands = _columns({name: command.summary for name, command in COMMANDS.items()})
    return (
        "Hardware-aware neural architecture search.\n\n"
        f"Usage: proxyless COMMAND [KEY=VALUE ...]\n\n{commands}\n\n"
        "`proxyless COMMAND --help` lists a command's keys.\n"
        "`proxyless completion bash` (or zsh, or fish) prints a script for tab completion."
    )


def command_help(name: str) -> str:
    command = COMMANDS[name]
    groups = {group: ", ".join(options) for group, options in groups_of(name).items()}
    keys = {k: f.metadata["description"] for k, f in keys_of(name).items() if k not in GROUPS}
    sections = [
        f"{command.summary}.",
        f"Example: proxyless {name} {command.example}",
        *([f"Groups (GROUP=OPTION):\n{_columns(groups)}"] if groups else []),
        f"Keys (KEY=VALUE):\n{_columns(keys)}",
        f"Flags:\n{_columns(FLAGS)}",
    ]
    return "\n\n".join(sections)
