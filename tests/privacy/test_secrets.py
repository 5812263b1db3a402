"""The lines follow the formats of real clients' errors. Every secret in them is made up."""

import pytest

from forkwatch.privacy.scrubber import Scrubber
from forkwatch.privacy.secrets import looks_secret, secrets_in

MIXED, LETTERS, LONG = "Zq7kW2pd", "swordfish", "Zq7kW2pdL9x4Tn8vB3mC6rY1sD5fG0hJ"
FROM_CLIENTS = [
    (
        f'psycopg2.ProgrammingError: invalid dsn: missing "=" after "db" in "db password={LETTERS} user=app"',
        LETTERS,
    ),
    (
        f"sqlalchemy.exc.ArgumentError: Could not parse SQLAlchemy URL from string 'postgres:://app:{MIXED}@db:5432/prod'",
        MIXED,
    ),
    (f"ValueError: invalid literal for int() in 'postgresql://app:ab/c@{MIXED}@db:5432/prod'", MIXED),
    (
        f"pyodbc.InterfaceError: ('IM002', 'DRIVER={{x}};SERVER=db;UID=sa;PWD={{x;{LETTERS}}};Encrypt=no')",
        LETTERS,
    ),
    (
        f"pymssql.OperationalError: Server=tcp:db,1433;User ID=sa;Password=a&b,{LETTERS};Trusted_Connection=False",
        LETTERS,
    ),
    (f'oracledb.DatabaseError: DPY-4018: cannot parse connect string "scott/{LETTERS}@db.corp:1521/orcl"', LETTERS),
    (f"java.sql.SQLException: No suitable driver found for jdbc:oracle:thin:scott/{MIXED}@//db:1521/orcl", MIXED),
    (f"Error: invalid DSN: app:{MIXED}@tcp(db:3306)/prod?parseTime=true", MIXED),
    (
        f"CalledProcessError: Command '['mysqldump', '-uroot', '-p{MIXED}', 'prod']' returned non-zero exit status 2.",
        MIXED,
    ),
    (f"pymysql.err.ProgrammingError: (1064, \"near CREATE USER app IDENTIFIED BY '{LETTERS}'\")", LETTERS),
    (f"pymongo.errors.InvalidURI: mongodb+srv://app:{MIXED}@cluster0.example.net/?retryWrites=true", MIXED),
    (f"CalledProcessError: Command 'redis-cli -h cache -a {LETTERS} ping' returned non-zero exit status 1.", LETTERS),
    (f"snowflake.connector.errors.DatabaseError: 250001: {{'user': 'etl', 'password': \"it's{MIXED}\"}}", MIXED),
    (f"botocore.exceptions.ConfigParseError: aws_secret_access_key  = ab/cd+{LONG}", LONG),
    (f"403 Client Error: Forbidden for /b/k?X-Amz-Expires=60&X-Amz-Signature={LONG}&X-Amz-SignedHeaders=host", LONG),
    (f"ValueError: Connection string is malformed: AccountName=data;AccountKey={LONG}==;EndpointSuffix=core", LONG),
    (f"azure.core.exceptions.ClientAuthenticationError: /c/b?sv=2022-11-02&sp=r&sig={LONG}%3D", LONG),
    (f"google.api_core.exceptions.Unauthenticated: 401 Request had invalid credentials ya29.{LONG}", LONG),
    (f"openai.AuthenticationError: Incorrect API key provided: {LONG}. You can find your API key online.", LONG),
    (f"huggingface_hub.errors.HfHubHTTPError: Invalid user token {LONG} (Request ID: Root=1-65f)", LONG),
]
LABELLED = [
    f"AuthError: password={LETTERS}",
    f"DRIVER=x;UID=sa;PWD={LETTERS};",
    f"api_key    = {LETTERS}",
    f"password: {LETTERS}",
    f"\x1b[1mpassword\x1b[0m=\x1b[32m{LETTERS}\x1b[0m",
    f"'\\x1b[1mpassword\\x1b[0m: {LETTERS}'",
    f"thread sync-app:{LETTERS}@db:5432 waits",
    f"PRIMARY_DB_PASSWORD={LETTERS}",
    f"--cache-password {LETTERS}",
    f"<Password>{LETTERS}</Password>",
    f"auth=('bob', '{LETTERS}')",
    f"[('user', 'bob'), ('password', '{LETTERS}')]",
    f'os.environ["DB_PASSWORD"] = "{LETTERS}"',
    f"login failed with password '{LETTERS}'",
    f"Command '['curl', '-u', 'app:{LETTERS}']' returned non-zero exit status 7.",
    f"Max retries exceeded with url: /v1/models?key={LETTERS}2aaaaaaaa",
    f"Max retries exceeded with url: /services/T0000/B0000/{LETTERS}aaaaaaaaaaa",
    f"Could not parse SQLAlchemy URL from string 'postgres//app:{LETTERS}@db/x'",
    f"ORA-01017 connecting scott/{LETTERS}@orcl",
    f"--pw {LETTERS}",
]


@pytest.mark.parametrize(("line", "secret"), [*FROM_CLIENTS, *((line, LETTERS) for line in LABELLED)])
def test_a_secret_goes_and_a_second_pass_changes_nothing(line, secret):
    scrubber = Scrubber({})
    for scrub in (scrubber.output, scrubber.text, scrubber.value):
        assert secret not in scrub(line)
        assert scrub(scrub(line)) == scrub(line)


@pytest.mark.parametrize(
    "line",
    [
        'FATAL: password authentication failed for user "app"',
        "Access denied for user 'app'@'db' (using password: YES)",
        "ValueError: Invalid password: must have eight characters",
        "password = read_password(args.user)",
        "if password == expected:",
        "NoCredentialsError: Unable to locate credentials",
        "primary_key=id cache_key=weights PASSWORD_MIN_LENGTH=12 --password-file creds.txt",
        "git@github.com:org/repo.git and torch/nn/module.py:12 and image:v1@sha256:ab12",
        "hf_hub_download_with_retries failed for tokenizer_config.json",
        "\x1b[31mRuntimeError\x1b[0m: unexpected token: 'if'",
        "RayTaskError: ray::Host.work() (pid=412, ip=127.0.0.1) key 'layer1.weight' is missing",
        "docker login --password-stdin",
        "pw_conv=dense kw=3 pw=2 upward=yes2 actions/checkout@v4",
    ],
)
def test_an_innocent_line_stays_whole(line):
    assert Scrubber({}).output(line) == line


@pytest.mark.parametrize("name", ["PRIMARY_DB_PASSWORD", "--cache-password", "INPUT_TOKEN", "GROUP_API_KEY", "dbPwd"])
def test_an_innocent_word_does_not_outweigh_a_secret_one(name):
    assert looks_secret(name, "letters")


@pytest.mark.parametrize("name", ["MAX_TOKENS", "--cache-key", "PASSWORD_FILE", "pad_token", "SSH_AUTH_SOCK"])
def test_a_name_that_is_only_about_a_secret_holds_none(name):
    assert not looks_secret(name, "letters")


def test_a_piece_of_a_password_that_a_parser_cut_goes_too():
    scrubber = Scrubber({"DATABASE_URL": f"postgres://app:{MIXED}/b@db/x"})
    assert MIXED not in scrubber.text(f"Port could not be cast to integer value as '{MIXED}'")


@pytest.mark.parametrize("script", [f"PGPASSWORD={MIXED} psql -l", f"curl https://app:{MIXED}@db/x && ls"])
def test_only_the_secret_goes_from_a_shells_script(script):
    assert {value for _, value in secrets_in(["sh", "-c", script])} == {MIXED}
