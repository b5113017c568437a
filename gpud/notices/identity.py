import os
import pwd
from typing import Any


def as_user(uid: int) -> dict[str, Any]:
    """The arguments with which subprocess starts a child as that user. May block."""
    if uid == os.geteuid():
        return {}
    account = pwd.getpwuid(uid)
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"user": uid, "group": account.pw_gid, "extra_groups": groups}
