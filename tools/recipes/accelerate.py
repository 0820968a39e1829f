from packaging.version import Version


def companions(version: Version) -> list[str]:
    return ["transformers==4.57.6"] if version < Version("1.13") else []
