"""What the node and its client agree on for jogging."""

import re

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from tempopt_ros.execution.jogger import JogStatus

_LEVELS = {"slowed": DiagnosticStatus.WARN, "blocked": DiagnosticStatus.WARN, "refused": DiagnosticStatus.ERROR}


def twist_topic(tip: str) -> str:
    """That of one of several arms, below the node's name. What a topic's name cannot have becomes an underscore."""
    name = re.sub("[^A-Za-z0-9]+", "_", tip)
    return f"twist/{'_' * name[:1].isdigit()}{name}"


def status_message(status: JogStatus) -> DiagnosticStatus:
    values = {"state": status.state, "cause": status.cause, "share": f"{status.share:.3f}"}
    message = DiagnosticStatus(level=_LEVELS.get(status.state, DiagnosticStatus.OK), name="jog", message=status.message)
    message.values = [KeyValue(key=key, value=value) for key, value in values.items()]
    return message


def status_from(message: DiagnosticStatus) -> JogStatus:
    values = {each.key: each.value for each in message.values}
    return JogStatus(values["state"], values["cause"], message.message, float(values["share"]))
