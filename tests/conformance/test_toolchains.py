"""What the toolchains bring is the same on every backend."""

from tests.support.servers import Authority, HttpServer, Reply
from tests.toolchains.jvm import stand_in_jdk

SECRET = "hushhush"


def test_stores_settings_and_caches_come_and_logins_do_not(person):
    authority, jdk = Authority(person.root), stand_in_jdk(person.home / "jdk")
    person.commit({"pom.xml": "", "go.mod": ""})
    mirror = "<mirror><id>corp</id><url>https://repo.test/maven</url></mirror>"
    server = f"<server><id>corp</id><username>me</username><password>{SECRET}</password></server>"
    files = {
        ".m2/settings.xml": f"<settings><mirrors>{mirror}</mirrors><servers>{server}</servers></settings>",
        ".m2/repository/jar": "theirs\n",
        "go/pkg/mod/module": "theirs\n",
        "jdk/lib/security/cacerts": "",
        "jdk/lib/security/mine.p12": SECRET,
    }
    person.write(files, person.home)
    person.environment |= authority.environment | {"JAVA_HOME": str(jdk)}
    script = f"""curl -sf https://repo.test/maven/a; grep -q placeholder ~/.m2/settings.xml
        ! grep -r {SECRET} ~"""
    has_stores = not person.lacks.keys() & {"same-path", "host-tools"}
    if "host-tools" in person.lacks:
        script = f"test ! -e ~/.m2/repository/jar; test ! -e {jdk}; {script}"
    if has_stores:
        script = f"""env -i curl -sf https://repo.test/maven/a
            grep -q proxyHost $JAVA_HOME/conf/net.properties; test -s $JAVA_HOME/lib/security/cacerts
            test ! -e $JAVA_HOME/lib/security/mine.p12; test -s /etc/os-release
            for file in ~/.m2/repository/jar $GOMODCACHE/module; do echo changed >> $file; cat $file; done
            {script}"""
    with HttpServer(lambda _: Reply(b"fetched\n"), tls=authority) as web:
        flags = (*person.flags, "--resolve", web.pin("repo.test"))
        result = person.sh(f"set -e; {script}", *flags, timeout=600)
    assert result.stdout == ("fetched\n" + "theirs\nchanged\n" * 2) * has_stores + "fetched\n"
    if "host-tools" in person.lacks:
        assert "Maven's repository" in result.stderr  # is named as left out
    assert all((person.home / name).read_text() == text for name, text in files.items())
