package depute.example.logic;

import depute.Module;
import depute.Pipeline;
import java.io.IOException;
import java.util.List;

/** Where the app's .pte files come from. The caller closes what it loads. */
public interface Models {
  List<String> names() throws IOException;

  Module module(String name) throws IOException;

  Pipeline pipeline(String name) throws IOException;
}
