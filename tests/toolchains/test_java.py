"""Real JDKs, Maven and Gradle build inside with the person's mirrors and caches, and none of their logins."""

import base64
import re
import ssl

import pytest

from containment.host import keystores
from containment.host.config import load_policy
from containment.host.toolchains.provide import provide_toolchains
from containment.policy.hosts import Target
from containment.policy.plan import HOME, Access
from containment.policy.rules import Outcome, judge
from tests.support.servers import Authority, HttpServer, Reply
from tests.toolchains.jvm import FETCH, GRADLE, child_of, copy_of_jdk, maven_repository, pom, stand_in_jdk
from tests.toolchains.registries import basic, private

SECRET = "hushhush"  # no scan would know it for one
LOOK_AROUND = "env; cat ~/.m2/*.xml ~/.gradle/*.properties ~/.gradle/init.d/*; true"
pytestmark = pytest.mark.usefixtures("as_person")
slow = pytest.mark.slow


def provided(person, **flags):
    return provide_toolchains(load_policy(person.repository, flags)[0], person.repository, list, [])


def allows(found, host):
    return judge(found.rules, Target(host, 443)).outcome is Outcome.ALLOW


def left_out(found):
    return " ".join(f"{it.what}: {it.reason}" for it in found.left_out)


def downloads_only(person, host, server):
    rule = f'{{ host = "{host}", downloads_only = true }}'
    config = f'network.allow = [{rule}]\nnetwork.resolve = ["{server.pin(host.partition(":")[0])}"]'
    person.write({"config.toml": config}, under=person.config)


def settings(person, text):
    text = f'<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">{text}</settings>'
    person.write({".m2/settings.xml": "\ufeff" + text.replace("\n", "\r\n")}, person.home)


def mirror(url="https://repo.test/maven", of="*"):
    return f"<mirrors><mirror><id>corp</id><mirrorOf>{of}</mirrorOf><url>{url}</url></mirror></mirrors>"


def server(login, name="corp"):
    return f"<servers><server><id>{name}</id>{login}</server></servers>"


@slow
@pytest.mark.parametrize("flags", [(), ("--backend", "landlock")])
def test_java_downloads_on_any_port(person, serve, flags):
    downloads_only(person, "repo.test:8443", serve("repo.test", lambda _: Reply(b"fetched\n")))
    person.commit({"Fetch.java": FETCH})
    result = person.sh("java Fetch.java https://repo.test:8443/a", *flags)
    assert result.stdout == "fetched\n"
    assert ("Picked up" in result.stderr) == bool(flags)


@slow
def test_a_jdk_under_home_trusts_the_session_and_the_cas_that_were_added_to_it(person):
    home, authority = copy_of_jdk(person.home / "tools/jdk"), Authority(person.root)
    keytool = (home / "bin/keytool", "-importcert", "-noprompt", "-storepass", "changeit")
    person.call(*keytool, "-cacerts", "-alias", "corp", "-file", authority.path)
    person.write({"lib/security/mine.p12": SECRET}, home)
    person.commit({"Fetch.java": FETCH})
    fetch = "$JAVA_HOME/bin/java Fetch.java https://ended.test/ https://passed.test/"
    with HttpServer(tls=authority) as web:
        downloads_only(person, "ended.test", web)
        script = f"{fetch} && ! test -e $JAVA_HOME/lib/security/mine.p12"
        first = person.sh(
            f"{script} && touch kept", "--name", "s", *web.allow("passed.test"), env={"JAVA_HOME": str(home)}
        )
        assert first.stdout == "hello\nhello\n"
        # A resumed session has a new CA.
        assert person.inside("s", script, env={"JAVA_HOME": str(home)}).stdout == first.stdout
        assert person.sh("curl -sf https://ended.test/", status=None).stdout == ""


@slow
@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_a_named_keystore_gives_its_cas_and_not_its_keys(person, monkeypatch, kind):
    authority, store = Authority(person.root), person.home / "store"
    options = ("-keystore", store, "-storetype", kind, "-storepass", SECRET, "-keypass", SECRET)
    person.call("keytool", "-genkeypair", "-keyalg", "EC", "-alias", "me", "-dname", "CN=me", *options)
    person.call("keytool", "-importcert", "-noprompt", "-alias", "corp", "-file", authority.path, *options)
    monkeypatch.setenv("MAVEN_OPTS", f"-Djavax.net.ssl.trustStore={store}")
    assert (str(store) in left_out(provided(person))) == (kind == "PKCS12")
    monkeypatch.setenv("JAVA_OPTS", f"-Djavax.net.ssl.trustStorePassword={SECRET}")
    found = provided(person)
    assert found.java_roots[ssl.PEM_cert_to_DER_cert(authority.path.read_text())] == "corp"
    assert "me" not in found.java_roots.values() and not found.left_out
    assert not {"MAVEN_OPTS", "JAVA_OPTS"} & set(found.environment)


def test_a_damaged_keystore_or_certificate_harms_no_other(tmp_path):
    root = ssl.PEM_cert_to_DER_cert(Authority(tmp_path).path.read_text())
    written = keystores.to_jks([b"", root[:-1], root, root])
    assert list(keystores.trusted_certificates(written)) == [root]
    for damaged in (written[:20], b"text"):
        with pytest.raises(ValueError, match="keystore"):
            keystores.trusted_certificates(damaged)


def test_a_jdk_of_the_projects_gives_no_ca(person, monkeypatch):
    root = ssl.PEM_cert_to_DER_cert(Authority(person.root).path.read_text())
    for place, is_believed in ((person.repository, False), (person.home, True)):
        home = stand_in_jdk(place / "jdk")
        person.write({"lib/security/cacerts": keystores.to_jks([root])}, home)
        monkeypatch.setenv("PATH", f"{home}/bin:/usr/bin")
        monkeypatch.setenv("JAVA_HOME", str(home))
        assert (root in provided(person).java_roots) == is_believed


def test_the_jdks_that_toolchains_and_managers_name_show_inside(person):
    homes = [stand_in_jdk(person.home / name) for name in ("a/jdk", ".jdks/b", ".sdkman/candidates/java/c")]
    person.write({"private/key": SECRET}, person.home)
    named = ("${user.home}/a/jdk", person.home / "private")
    entries = "".join(
        f"<toolchain><configuration><jdkHome>{it}</jdkHome></configuration></toolchain>" for it in named
    )
    person.write({".m2/toolchains.xml": f"<toolchains>{entries}</toolchains>"}, person.home)
    person.commit({"backend/pom.xml": pom("mine")})
    script = " && ".join(f"grep -q proxyPort=3128 {home}/conf/net.properties" for home in homes)
    person.sh(f"{script} && grep -q {homes[0]} ~/.m2/toolchains.xml && ! test -e {person.home}/private")


@slow
def test_maven_builds_offline_from_a_repository_that_it_cannot_change(person):
    cached = ".m2/repository/corp/parent/1/parent-1.pom"
    person.write({cached: pom("parent")}, person.home)
    person.commit({"pom.xml": child_of("parent")})
    person.sh(f"mvn -q -o validate && echo poison > ~/{cached}")
    assert (person.home / cached).read_text() == pom("parent")
    assert person.sh(f"cat ~/{cached}").stdout == pom("parent")
    person.sh(f"! test -e ~/{cached}", "--level", "hardened")
    assert "Maven's repository" in left_out(provided(person, level="hardened"))


@slow
def test_maven_downloads_from_its_mirror_with_an_encrypted_login_and_cannot_upload(person, serve):
    def encrypted(option, password):
        options = {"MAVEN_OPTS": f"-Duser.home={person.home}"}
        return re.search(r"\{.*\}", person.call("mvn", option, password, env=options).stdout)[0]

    master = f"<settingsSecurity><master>{encrypted('-emp', 'master')}</master></settingsSecurity>"
    person.write({".m2/settings-security.xml": master}, person.home)
    password = encrypted("-ep", SECRET)
    settings(
        person,
        mirror("https://repo.test:8443/maven")
        + server(f"<username>me</username><password>{password}</password>"),
    )
    repository = serve("repo.test", private(maven_repository, basic("me", SECRET)))
    person.commit({"pom.xml": child_of("parent")})
    script = f"mvn -q validate && ! curl -sf -T pom.xml https://repo.test:8443/maven/ && {{ {LOOK_AROUND}; }}"
    printed = person.sh(script).stdout
    assert "repo.test" in printed and SECRET not in printed and password not in printed
    assert {request.method for request in repository.requests} == {"GET"}
    assert not (person.home / ".m2/repository/corp").exists()


@slow
def test_maven_sends_a_token_in_a_header_below_its_repository_only(person, serve):
    def handle(request):
        return maven_repository(request) if request.headers["Private-Token"] == SECRET else Reply(b"", 403)

    repository = serve("repo.test", handle)
    header = "<property><name>Private-Token</name><value>${env.TOKEN}</value></property>"
    settings(person, mirror() + server(f"<configuration><httpHeaders>{header}</httpHeaders></configuration>"))
    person.commit({"pom.xml": child_of("parent")})
    token = "$(grep -o 'containment-[0-9a-f]*-placeholder' ~/.m2/settings.xml)"
    script = f'mvn -q validate && ! curl -sf -H "Private-Token: {token}" https://repo.test/api/a/1/a.pom'
    assert SECRET not in person.sh(f"{script} && {{ {LOOK_AROUND}; }}", env={"TOKEN": SECRET}).stdout
    assert all(request.path.startswith("/maven/") for request in repository.requests)


@slow
def test_the_default_repositories_are_those_of_the_installed_tools(person, monkeypatch):
    def hosts(tool):
        return [rule for rule in provided(person).rules if rule.origin.startswith(tool)]

    monkeypatch.setenv("PATH", f"/usr/bin:{GRADLE.resolve().parent}")
    assert hosts(("Maven", "Gradle")) == []
    person.write({"pom.xml": "", "build.gradle": ""})
    assert (len(hosts("Maven")), len(hosts("Gradle"))) == (1, 3)
    assert all(rule.routes and not rule.vouched for rule in hosts(("Maven", "Gradle")))
    settings(person, mirror())
    assert [rule.pattern.host for rule in hosts("Maven")] == ["repo.test"]


def test_mavens_other_secrets_stay_outside_and_are_named(person):
    properties = f"<gpg.passphrase>{SECRET}</gpg.passphrase><colour>blue</colour>"
    settings(
        person,
        f"<!-- was {SECRET} -->{mirror(f'https://me:{SECRET}@repo.test/m')}"
        + server(f"<password>{SECRET}</password>", "elsewhere")
        + f"<proxies><proxy><password>{SECRET}</password></proxy></proxies>"
        + f"<profiles><profile><properties>{properties}</properties></profile></profiles>",
    )
    person.write(
        {"pom.xml": pom("a", "<repository><id>elsewhere</id><url>https://project.test</url></repository>")}
    )
    found = provided(person)
    inside = found.home_files[".m2/settings.xml"].decode()
    assert SECRET not in inside + left_out(found) and "blue" in inside
    assert all(word in left_out(found) for word in ("elsewhere", "gpg.passphrase", "proxy"))
    assert [it.secret() for it in found.credentials] == [basic("me", SECRET)[6:]]
    assert allows(found, "repo.test") and not allows(found, "project.test")


def test_the_settings_of_mavens_install_are_merged_in_and_hidden(person):
    install = person.home / "maven"
    own = f"<settings>{mirror()}{server(f'<username>me</username><password>{SECRET}</password>')}</settings>"
    person.write(
        {"conf/settings.xml": own, "bin/mvn": "#!/bin/sh\n", "lib/maven-model-builder.jar": ""}, install
    )
    (install / "bin/mvn").chmod(0o755)
    person.commit({"pom.xml": ""})
    script = f"cat {install}/conf/settings.xml ~/.m2/settings.xml"
    printed = person.sh(script, "--mount", install, env={"PATH": f"{install}/bin:/usr/bin"}).stdout
    assert "repo.test" in printed and SECRET not in printed


def test_malformed_settings_are_named_with_their_line_and_the_rest_comes(person):
    settings(person, "\n\n<mirrors>")
    person.write({".gradle/gradle.properties": "a=1\nb=\\uX\n", ".m2/repository/a": ""}, person.home)
    person.write({"pom.xml": ""})
    found = provided(person)
    assert re.search("settings.xml: .* line 3.*gradle.properties: Line 2", left_out(found))
    assert b"a=1" in found.home_files[".gradle/gradle.properties"]
    assert HOME / ".m2/repository" in [mount.target for mount in found.mounts]
    assert not [rule for rule in found.rules if "Maven" in rule.origin]


def test_settings_that_are_nested_too_deep_are_named_as_broken(person):
    settings(person, "<a>" * 3000 + "</a>" * 3000)
    person.write({"pom.xml": ""})
    assert "settings.xml: It is not well-formed XML" in left_out(provided(person))


@pytest.mark.parametrize(
    ("place", "comes"), [("jars", True), (".m2", False), ("", False), ("project", False)]
)
def test_a_moved_repository_comes_unless_it_holds_more(person, place, comes):
    person.write({"jars/a": "", "project/pom.xml": ""}, person.home)
    settings(person, f"<localRepository>${{user.home}}/{place}</localRepository>")
    found = provided(person)
    layered = [mount.source for mount in found.mounts if mount.access is Access.COPY_ON_WRITE]
    assert layered == [person.home / place] * comes
    assert b"localRepository" not in found.home_files[".m2/settings.xml"]


def test_jvm_options_come_less_secrets_and_files(person, monkeypatch):
    kept = "-Xmx2g --add-opens java.base/java.lang=ALL-UNNAMED -Dfile.encoding=UTF-8"
    monkeypatch.setenv(
        "MAVEN_OPTS", f"{kept} -Ddb.password={SECRET} -javaagent:/opt/a.jar -Dhttps.proxyHost=corp"
    )
    monkeypatch.setenv("MAVEN_ARGS", "-s /opt/settings.xml -B")
    (person.home / ".m2").mkdir()
    found = provided(person)
    assert (found.environment["MAVEN_OPTS"], found.environment["MAVEN_ARGS"]) == (kept, "-B")
    assert [it.what for it in found.left_out] == [
        "-Ddb.password, -javaagent in MAVEN_OPTS",
        "-s in MAVEN_ARGS",
    ]


URL = "https://repo.test/maven"
LOGIN = f"corpUsername=me\ncorpPassword={SECRET}\n"


@pytest.mark.parametrize(
    ("script", "properties"),
    [
        (f"maven {{ url '{URL}'; credentials {{ username 'me'; password '{SECRET}' }} }} // {SECRET}", ""),
        (f"def U = '{URL}'\ndef P = '{SECRET}'\n"
         "maven { url U\ncredentials { username 'me'\npassword P } }", ""),
        (f'maven("{URL}") {{ credentials {{ username = "me"; password = System.getenv("WORD") }} }}', ""),
        ('maven { url = uri("${base}/maven"); credentials.username = corpUsername\n'
         'credentials.password = findProperty("corpPassword") as String }', f"{LOGIN}base=https://repo.test"),
        (f'maven {{ name = "corp"; setUrl("{URL}"); credentials(PasswordCredentials::class) }}', LOGIN),
        (f'maven {{ url "https://me:{SECRET}@repo.test/maven" }}', ""),
        ("", f"{LOGIN}corpUrl={URL}"),
        ("", f"artifactory_user=me\nartifactory_password={SECRET}\nartifactory_contextUrl={URL}"),
    ],
)  # fmt: skip
def test_gradles_usual_ways_to_give_a_login_are_brokered(person, monkeypatch, script, properties):
    monkeypatch.setenv("WORD", SECRET)
    person.write({".gradle/init.d/corp.gradle": script, ".gradle/gradle.properties": properties}, person.home)
    found = provided(person)
    inside = b"".join(found.home_files.values()).decode()
    (credential,) = found.credentials
    assert (credential.secret(), credential.paths) == (basic("me", SECRET)[6:], ("/maven/*",))
    assert base64.b64decode(credential.placeholder).decode().partition(":")[2] in inside
    assert SECRET not in inside and allows(found, "repo.test")


def test_gradles_other_secrets_stay_outside_and_are_named(person):
    files = {
        "gradle.properties": f"signing.password={SECRET}\nstorePass={SECRET}\n{LOGIN}"
        "org.gradle.caching=true\n"
        f"org.gradle.jvmargs=-Xmx1g -Da.token={SECRET}\nsystemProp.https.proxyPassword={SECRET}\n# {SECRET}",
        "init.d/a.gradle": f"def other = 'https://me:{SECRET}@other.test'",
        "init.gradle": f"ext.apiKey = '{SECRET}'\nSystem.setProperty('sonar.token', '{SECRET}')",
    }
    person.write(files, person.home / ".gradle")
    found = provided(person)
    inside = b"".join(found.home_files.values()).decode()
    assert SECRET not in inside + left_out(found) and not found.credentials
    assert "caching=true" in inside and "jvmargs=-Xmx1g\n" in inside
    assert all(
        word in left_out(found) for word in ("signing.password", "corpPassword", "init.gradle", "a.token")
    )


@slow
def test_gradle_resolves_from_its_warm_cache_and_from_an_init_scripts_mirror(person, serve):
    repository = serve("repo.test", private(maven_repository, basic("me", SECRET)))
    script = """allprojects { repositories { maven {
        url = 'https://repo.test:8443/maven'
        credentials { username = 'me'; password = corpPassword }
    } } }"""
    properties = f"corpPassword={SECRET}\norg.gradle.daemon=false\n"
    person.write({"init.d/corp.gradle": script, "gradle.properties": properties}, person.home / ".gradle")
    build = """configurations { own }; dependencies { own 'corp:alpha:1' }
        configurations.own.resolve(); println 'resolved'"""
    person.commit({"settings.gradle": "", "build.gradle": build, ".gitignore": ".gradle\nbuild\n"})
    modules = person.home / ".gradle/caches/modules-2"
    person.write({"warm": "warm\n", "../9.0/groovy-dsl/init.class": SECRET}, modules)
    install = GRADLE.resolve().parent.parent
    gradle = f"{install}/bin/gradle -q help | grep resolved"
    script = f"{gradle} && cat ~/.gradle/caches/modules-2/warm && ! grep -rl {SECRET} ~"
    assert person.sh(script, "--mount", install).stdout == "resolved\nwarm\n"
    assert repository.requests and [path.name for path in modules.iterdir()] == ["warm"]
