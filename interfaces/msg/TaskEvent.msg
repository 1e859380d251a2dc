# The arm has come to a grip, a release or an event.

builtin_interfaces/Time stamp
TaskAction action
