"""The five standard test datasets, and the common spellings of their names."""

BENCHMARK_SIZES = {"ECSSD": 1000, "PASCAL-S": 850, "HKU-IS": 4447, "DUT-OMRON": 5168, "DUTS-TE": 5019}
ALIASES = {
    "pascal": "pascals",
    "hku": "hkuis",
    "duto": "dutomron",
    "omron": "dutomron",
    "dutsomron": "dutomron",
    "duts": "dutste",
    "dutstest": "dutste",
}


def normalize_dataset_name(name: str) -> str:
    """Return one key for all spellings of a dataset's name, such as DUTS-TE, duts_te and DUTS-Test."""
    key = "".join(filter(str.isalnum, name.casefold())) or name
    return ALIASES.get(key, key)
