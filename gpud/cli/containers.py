"""A container belongs to its engine and not to the job, so `docker run` is put on a tether."""

import os
import re

from gpud.cli import console

# Run as the user. The client is told not to pass signals on, so the container gets just one.
_TETHER = """\
engine=$1 label=gpud.job=$GPUD_JOB_ID-$$; shift 2
case $GPUD_GPU_UUIDS:$engine in
  :*) ;;
  *podman) for id in $(echo "$GPUD_GPU_UUIDS" | tr , ' '); do
    set -- --device "nvidia.com/gpu=$id" "$@"; done ;;
  *) set -- --gpus "\\"device=$GPUD_GPU_UUIDS\\"" "$@" ;;
esac
trap : TERM INT HUP
"$engine" run --label "$label" --sig-proxy=false --stop-timeout 25 \
-e GPUD_GPU_MEM -e TF_FORCE_GPU_ALLOW_GROWTH \
-e XLA_PYTHON_CLIENT_PREALLOCATE -e XLA_PYTHON_CLIENT_MEM_FRACTION \
-e GPUD_ATTEMPT -e GPUD_JOB_ID -e GPUD_TASK -e "NVIDIA_VISIBLE_DEVICES=${GPUD_GPU_UUIDS:-void}" "$@"
status=$?
left=$("$engine" ps -q --filter "label=$label")
test -z "$left" || "$engine" stop $left >/dev/null
exit $status
"""
_PREFIX = ["/bin/sh", "-c", _TETHER, "gpud"]
# Every other option of `run` takes a value.
_SWITCHES = (
    r"-[ditqP]+|--(detach|help|init|interactive|no-healthcheck|no-hosts|oom-kill-disable|privileged"
    r"|publish-all|quiet|read-only|read-only-tmpfs|replace|rm|rmi|rootfs|sig-proxy|tty|env-host"
    r"|http-proxy|tls-verify|unsetenv-all|passwd|use-api-socket|disable-content-trust)"
)
_OVERRULED = (
    r"--(gpus|sig-proxy|detach)\b(?!-).*|--device[ =](nvidia\.com/|/dev/nvidia[0-9]).*"
    r"|(-e ?|--env[ =])(NVIDIA|CUDA)_VISIBLE_DEVICES\b.*"
)


def tethered(command: list[str], *, terminal: bool) -> list[str]:
    """Any other command is returned as it is."""
    words = command[2:] if command[1:2] == ["container"] else command[1:]
    if os.path.basename(command[0]) not in ("docker", "podman") or words[:1] != ["run"]:
        return command
    kept: list[str] = []
    dropped: list[str] = []
    rest, unwanted = words[1:], "d" if terminal else "dt"
    while rest and rest[0].startswith("-") and rest[0] != "--":
        option, rest = _next_option(rest)
        if re.fullmatch("-[ditqP]+", option[0]):
            dropped += [f"-{letter}" for letter in unwanted if letter in option[0]]
            rest_of_it = re.sub(f"[{unwanted}]", "", option[0])
            kept += [rest_of_it] if rest_of_it != "-" else []
        elif option[0] == "--tty" and not terminal:
            dropped.append("--tty")
        elif re.fullmatch(_OVERRULED, " ".join(option)):
            dropped.append(" ".join(option))
        else:
            kept += option
    console.say(
        "The container is given the job's cards and a label, and is stopped when the job ends."
        + (f" Left out: {', '.join(dropped)}." if dropped else "")
    )
    if {"--privileged", "--privileged=true"} & set(kept):
        console.say("With --privileged it can still open every card.")
    return [*_PREFIX, command[0], "run", *kept, *rest]


def untethered(command: list[str]) -> list[str] | None:
    return command[len(_PREFIX) :] if command[: len(_PREFIX)] == _PREFIX else None


def _next_option(words: list[str]) -> tuple[list[str], list[str]]:
    first = words[0]
    has_value = "=" in first if first.startswith("--") else re.match(r"-[ditqP]*[^ditqP].", first)
    size = 1 if has_value or re.fullmatch(_SWITCHES, first) else 2
    return words[:size], words[size:]
