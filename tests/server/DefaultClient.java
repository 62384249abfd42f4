import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;

/** Uploads, trains and predicts with the default HttpClient, which offers h2c in each request. */
public class DefaultClient {
    static final HttpClient CLIENT = HttpClient.newHttpClient();
    static String baseUrl, key;

    /** The arguments are the base URL, the key, a model name and the path of churn.csv. */
    public static void main(String[] arguments) throws Exception {
        baseUrl = arguments[0];
        key = arguments[1];
        String name = arguments[2];
        byte[] table = Files.readAllBytes(Path.of(arguments[3]));
        BodyPublisher chunked = BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(table));
        String job = "{\"dataset\": \"" + name + "\", \"target\": \"churned\"}";
        String rows = "{\"model\": \"" + name + "\", \"instances\": [[3, 80, \"monthly\", 2]]}";
        String query = "&months=3&monthly_fee=80&contract=monthly&support_calls=2";

        sendRequest(newRequest("/datasets?name=" + name).POST(BodyPublishers.ofByteArray(table)));
        sendRequest(newRequest("/datasets?name=" + name + "c").expectContinue(true).POST(chunked));
        sendRequest(newRequest("/jobs?wait=60").POST(BodyPublishers.ofString(job)));
        sendRequest(newRequest("/predict").POST(BodyPublishers.ofString(rows)));
        sendRequest(newRequest("/predict").POST(BodyPublishers.ofString(rows)));
        sendRequest(newRequest("/predict?model=" + name + query).GET());
    }

    static HttpRequest.Builder newRequest(String target) {
        return HttpRequest.newBuilder(URI.create(baseUrl + target))
                .header("Authorization", "Bearer " + key)
                .timeout(Duration.ofSeconds(90));
    }

    /** Prints the status and the body on one line. */
    static void sendRequest(HttpRequest.Builder request) throws Exception {
        var response = CLIENT.send(request.build(), BodyHandlers.ofString());
        System.out.println(response.statusCode() + " " + response.body().strip());
    }
}
