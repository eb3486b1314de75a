"""The key headers and default URLs of opencode's SDK packages, which its catalogue does not list."""

from containment.host.agents.providers import KEY_HEADERS

_BEARER = ("authorization",)
_HEADERS = {
    "": (),
    "@ai-sdk/anthropic": ("x-api-key", "authorization"),
    "@ai-sdk/google": ("x-goog-api-key",),
    "@ai-sdk/azure": ("api-key", "authorization"),
    "ai-gateway-provider": ("cf-aig-authorization", "authorization"),
}
_CLOUDFLARE = "${CLOUDFLARE_ACCOUNT_ID}"

# Keyed by package, or by provider, which takes precedence.
URLS = {
    "@ai-sdk/amazon-bedrock": "https://bedrock-runtime.${AWS_REGION}.amazonaws.com",
    "@ai-sdk/anthropic": "https://api.anthropic.com/v1",
    "@ai-sdk/azure": "https://${AZURE_RESOURCE_NAME}.openai.azure.com/openai",
    "@ai-sdk/cerebras": "https://api.cerebras.ai/v1",
    "@ai-sdk/cohere": "https://api.cohere.com/v2",
    "@ai-sdk/deepinfra": "https://api.deepinfra.com/v1/openai",
    "@ai-sdk/gateway": "https://ai-gateway.vercel.sh/v3/ai",
    "@ai-sdk/google": "https://generativelanguage.googleapis.com/v1beta",
    "@ai-sdk/groq": "https://api.groq.com/openai/v1",
    "@ai-sdk/mistral": "https://api.mistral.ai/v1",
    "@ai-sdk/openai": "https://api.openai.com/v1",
    "@ai-sdk/perplexity": "https://api.perplexity.ai",
    "@ai-sdk/togetherai": "https://api.together.xyz/v1",
    "@ai-sdk/vercel": "https://api.v0.dev/v1",
    "@ai-sdk/xai": "https://api.x.ai/v1",
    "ai-gateway-provider": f"https://api.cloudflare.com/client/v4/accounts/{_CLOUDFLARE}/ai/v1",
    "venice-ai-sdk-provider": "https://api.venice.ai/api/v1",
    "azure-cognitive-services": "https://${AZURE_COGNITIVE_SERVICES_RESOURCE_NAME}.cognitiveservices.azure.com/openai",
}
# Cloudflare's gateway takes whole model calls, posted to this very URL.
WRAPPING_URLS = {
    "ai-gateway-provider": f"https://gateway.ai.cloudflare.com/v1/{_CLOUDFLARE}/${{CLOUDFLARE_GATEWAY_ID}}"
}
# They trade the key for another secret, which the agent would then hold.
TOKEN_EXCHANGING = ("gitlab-ai-provider", "@jerome-benoit/sap-ai-provider", "watsonx-ai-provider")
# The names that options and logins have for the variables in URLs.
FIELDS = {
    "AWS_REGION": "region",
    "AZURE_RESOURCE_NAME": "resourceName",
    "CLOUDFLARE_ACCOUNT_ID": "accountId",
    "CLOUDFLARE_GATEWAY_ID": "gatewayId",
    "SNOWFLAKE_ACCOUNT": "account",
}


def headers_of(package: str) -> tuple[str, ...]:
    is_usual = package.startswith(("@ai-sdk/", "@openrouter/"))
    return _HEADERS.get(package, _BEARER if is_usual else KEY_HEADERS)
