"""Tab completion. Each shell's script asks `proxyless --complete LINE` for whole words."""

from proxyless_cli.commands.catalog import COMMANDS, FLAGS, GROUPS, groups_of, keys_of
from proxyless_cli.errors import UserError, suggestion

# With no word to offer, each completes file names, also after an equals sign.
_SCRIPTS = {
    "bash": """\
_proxyless() {
    local line=${COMP_LINE:0:COMP_POINT}
    COMPREPLY=($(proxyless --complete "$line"))
    [[ ${line##* } == *=* && $COMP_WORDBREAKS == *=* ]] && COMPREPLY=("${COMPREPLY[@]#*=}")
    [[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace
    return 0
}
complete -o default -F _proxyless proxyless""",
    "zsh": """\
_proxyless() {
    local -a found=(${(f)"$(proxyless --complete "${words[1,CURRENT-1]} $PREFIX")"})
    (( $#found )) || { compset -P '*='; _files; return }
    compadd -S '' -- ${(M)found:#*=}
    compadd -- ${found:#*=}
}
compdef _proxyless proxyless""",
    "fish": "complete -c proxyless -a '(proxyless --complete (commandline -cp))'",
}


def completion_script(shell: str) -> str:
    if shell not in _SCRIPTS:
        raise UserError(f"Usage: proxyless completion SHELL. {suggestion(shell, _SCRIPTS)}")
    return _SCRIPTS[shell]


def _candidates(command: str, word: str) -> list[str]:
    keys, (key, equals, _) = keys_of(command), word.partition("=")
    groups = groups_of(command)
    if not equals:
        names = dict.fromkeys([*groups, *(key for key in keys if key not in GROUPS)])
        return [*(f"{name}=" for name in names), "--help", *(flag.split()[0] for flag in FLAGS)]
    if key in groups:
        return [f"{key}={option}" for option in groups[key]]
    if key not in keys:
        return []
    options = ("true", "false") if keys[key].type is bool else keys[key].metadata["options"]
    return [f"{key}={option}" for option in options]


def completions(line: str) -> list[str]:
    """For the last word of `line`, which ends at the cursor."""
    *before, word = f"{line}.".split()
    word = word.removesuffix(".")
    if len(before) < 2:
        found = [*COMMANDS, "completion"]
    elif before[1] == "completion":
        found = list(_SCRIPTS)
    else:
        found = _candidates(before[1], word) if before[1] in COMMANDS else []
    return [candidate for candidate in found if candidate.startswith(word)]
