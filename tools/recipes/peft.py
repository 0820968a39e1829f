from packaging.version import Version


def companions(version: Version) -> list[str]:
    # Their metadata allows transformers 5, which dropped names that they import.
    return ["transformers==4.57.6"] if version < Version("0.19") else []
