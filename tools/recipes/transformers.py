from packaging.version import Version


def companions(version: Version) -> list[str]:
    # The newest transformers installs `kernels`, and these releases fail to import beside one newer than their extra's.
    if Version("5.0") <= version < Version("5.4"):
        return ["kernels==0.10.5"]
    return ["kernels==0.12.3"] if Version("5.4") <= version < Version("5.13") else []
