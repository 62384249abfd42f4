info:
  description: 'Logistic regression as a REST service: upload a dataset, train a model on it, and predict
    probabilities. Errors are RFC 9457 problem details.'
  title: logitd
  version: 0.1.0
paths:
  /datasets:
    post:
      parameters:
      - in: query
        name: name
        description: The dataset name. Defaults to the file name without its extension, or else the ID.
        schema:
          type: string
        required: false
      - in: query
        name: columns
        description: Column names, for a file without a header.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: query
        name: format
        schema:
          type: string
          enum:
          - csv
          - json
          - jsonl
          - parquet
          - arrow
          - xlsx
          - libsvm
          - images
        required: false
      - in: query
        name: header
        description: Whether the first line has the column names.
        schema:
          type: boolean
        required: false
      - in: query
        name: delimiter
        description: A single character, or comma, semicolon, tab, pipe or space.
        schema:
          type: string
        required: false
      - in: query
        name: decimal
        description: 'The decimal separator: a point or a comma.'
        schema:
          type: string
        required: false
      - in: query
        name: encoding
        description: The text encoding if it is not UTF-8, such as cp1252.
        schema:
          type: string
        required: false
      - in: query
        name: skip_rows
        description: The number of lines to skip before the table.
        schema:
          type: integer
        required: false
      - in: query
        name: sheet
        description: The worksheet, by name or by 1-based position.
        schema:
          type: string
        required: false
      - in: query
        name: missing_values
        description: Strings that represent a missing value.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: query
        name: date_format
        description: The date format, such as %d/%m/%Y.
        schema:
          type: string
        required: false
      - in: query
        name: percent_columns
        description: Columns in which a plain 12.5 means 12.5%.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: query
        name: fraction_columns
        description: Columns in which a plain 0.125 means 12.5%.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: header
        name: Idempotency-Key
        description: For 24 hours, repeating a request with the same value creates no new resource.
        schema:
          type: string
          minLength: 1
          maxLength: 255
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '201':
          description: Created
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Dataset'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: Upload a dataset
      description: 'Send CSV, Excel, JSON, Parquet, Arrow, LIBSVM or a ZIP of images, as the multipart
        field `file`

        or as the body. Omitted options are inferred from the file.'
      tags:
      - datasets
      requestBody:
        required: true
        description: A body in any supported format, JSON included, may have any `Content-Type`.
        content:
          multipart/form-data:
            schema:
              $ref: '#/components/schemas/UploadForm'
          text/csv:
            schema:
              type: string
            example: 'hours,passed

              1,0

              3,1

              4,0

              6,1

              '
          application/octet-stream:
            schema:
              type: string
              format: binary
      operationId: uploadDataset
      security:
      - key:
        - train
      - {}
    get:
      parameters:
      - in: query
        name: limit
        description: 'Default: `50`.'
        schema:
          type: integer
          minimum: 1
          maximum: 10000
        required: false
      - in: query
        name: cursor
        description: The `next` value of the previous page.
        schema:
          type: string
          pattern: ^[0-9]{1,9}$
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/DatasetPage'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: List datasets, newest first
      tags:
      - datasets
      operationId: listDatasets
      security:
      - key:
        - train
      - {}
  /datasets/{dataset}:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Dataset'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get a dataset by ID or name
      tags:
      - datasets
      operationId: getDataset
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: dataset
      required: true
      schema:
        type: string
        minLength: 1
    delete:
      responses:
        '204':
          description: No Content
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Delete a dataset
      description: 'Its models remain. Returns 409 if the name is ambiguous, or if a queued or running
        job uses the

        dataset.'
      tags:
      - datasets
      operationId: deleteDataset
      security:
      - key:
        - train
      - {}
  /datasets/{dataset}/rows:
    get:
      parameters:
      - in: query
        name: limit
        description: 'Default: `50`.'
        schema:
          type: integer
          minimum: 1
          maximum: 10000
        required: false
      - in: query
        name: cursor
        description: The `next` value of the previous page.
        schema:
          type: string
          pattern: ^[0-9]{1,9}$
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/RowPage'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: List a dataset's parsed rows, in file order
      tags:
      - datasets
      operationId: listDatasetRows
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: dataset
      required: true
      schema:
        type: string
        minLength: 1
  /jobs:
    post:
      parameters:
      - in: query
        name: wait
        description: 'Respond when the job ends, or after this many seconds. Default: `0.0`.'
        schema:
          type: number
          minimum: 0.0
          maximum: 3600.0
        required: false
      - in: header
        name: Idempotency-Key
        description: For 24 hours, repeating a request with the same value creates no new resource.
        schema:
          type: string
          minLength: 1
          maxLength: 255
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: The job ended within `wait` seconds.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        '202':
          description: The job is queued or running.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/JobRequest'
            example:
              dataset: churn
              target: churned
      summary: Submit a training job
      description: If the job fails within `wait` seconds, the response is a 422 with the job under `job`.
      tags:
      - jobs
      operationId: createJob
      security:
      - key:
        - train
      - {}
    get:
      parameters:
      - in: query
        name: limit
        description: 'Default: `50`.'
        schema:
          type: integer
          minimum: 1
          maximum: 10000
        required: false
      - in: query
        name: cursor
        description: The `next` value of the previous page.
        schema:
          type: string
          pattern: ^[0-9]{1,9}$
        required: false
      - in: query
        name: status
        schema:
          type:
          - string
          - 'null'
          enum:
          - queued
          - running
          - succeeded
          - failed
          - cancelled
          - null
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/JobPage'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: List jobs, newest first
      tags:
      - jobs
      operationId: listJobs
      security:
      - key:
        - train
      - {}
  /jobs/{id}:
    get:
      parameters:
      - in: query
        name: wait
        description: 'Respond when the job ends, or after this many seconds. Default: `0.0`.'
        schema:
          type: number
          minimum: 0.0
          maximum: 3600.0
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: Get a job, optionally waiting for it to end
      tags:
      - jobs
      operationId: getJob
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: id
      required: true
      schema:
        type: string
        minLength: 1
    delete:
      responses:
        '204':
          description: No Content
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Delete a finished job
      description: Its version remains. Returns 409 if the job is queued or running.
      tags:
      - jobs
      operationId: deleteJob
      security:
      - key:
        - train
      - {}
  /jobs/{id}/history:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/History'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get a job's cost at each iteration so far
      tags:
      - jobs
      operationId: getJobHistory
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: id
      required: true
      schema:
        type: string
        minLength: 1
  /jobs/{id}/cancel:
    post:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Cancel a job
      description: Returns 409 if the job has already succeeded or failed.
      tags:
      - jobs
      operationId: cancelJob
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: id
      required: true
      schema:
        type: string
        minLength: 1
  /models:
    post:
      responses:
        '201':
          description: Created
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Model'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - in: header
        name: Idempotency-Key
        description: For 24 hours, repeating a request with the same value creates no new resource.
        schema:
          type: string
          minLength: 1
          maxLength: 255
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Create a version from coefficients or from a JSON export
      tags:
      - models
      requestBody:
        required: true
        content:
          application/json:
            schema:
              anyOf:
              - $ref: '#/components/schemas/GivenModel'
              - $ref: '#/components/schemas/ExportedModel'
            example:
              name: line
              features:
              - x1
              - x2
              theta:
              - -3
              - 1
              - 1
              classes:
              - 0
              - 1
      operationId: createModel
      security:
      - key:
        - train
      - {}
    get:
      parameters:
      - in: query
        name: limit
        description: 'Default: `50`.'
        schema:
          type: integer
          minimum: 1
          maximum: 10000
        required: false
      - in: query
        name: cursor
        description: The `next` value of the previous page.
        schema:
          type: string
          pattern: ^[0-9]{1,9}$
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ModelPage'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: List models, most recently trained first
      tags:
      - models
      operationId: listModels
      security:
      - key:
        - train
      - {}
  /models/{ref}:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Model'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get a version's θ, options, metrics and warnings
      tags:
      - models
      operationId: getModel
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
    delete:
      parameters:
      - in: query
        name: all
        description: 'Delete every version and alias. Default: `false`.'
        schema:
          type: boolean
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '204':
          description: No Content
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
      summary: Delete a version, or a whole model
      description: Deleting a version returns 409 if an alias points to it.
      tags:
      - models
      operationId: deleteModel
      security:
      - key:
        - admin
      - {}
  /models/{name}/versions:
    get:
      parameters:
      - in: query
        name: limit
        description: 'Default: `50`.'
        schema:
          type: integer
          minimum: 1
          maximum: 10000
        required: false
      - in: query
        name: cursor
        description: The `next` value of the previous page.
        schema:
          type: string
          pattern: ^[0-9]{1,9}$
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/VersionPage'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: List a model's versions, newest first
      tags:
      - models
      operationId: listModelVersions
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
  /models/{ref}/history:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/History'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get a version's training cost at each iteration
      tags:
      - models
      operationId: getModelHistory
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
  /models/{ref}/summary:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Summary'
            text/plain:
              schema:
                type: string
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get estimates, standard errors and the deviance
      description: 'With `Accept: text/plain`, the response is a text table.'
      tags:
      - models
      operationId: getModelSummary
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
  /models/{ref}/evaluate:
    post:
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Evaluation'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/EvaluationRequest'
            example:
              dataset: churn
      parameters:
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Evaluate a version on a dataset
      tags:
      - models
      operationId: evaluateModel
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
  /models/{ref}/compare/{other}:
    get:
      parameters:
      - in: query
        name: dataset
        description: A dataset to score both versions on.
        schema:
          type:
          - string
          - 'null'
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Comparison'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: Compare two versions
      description: The promotion checks treat `ref` as the new version and `other` as the live version.
      tags:
      - models
      operationId: compareModels
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
    - in: path
      name: other
      required: true
      schema:
        type: string
        minLength: 1
  /models/{name}/aliases/{alias}:
    put:
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/CheckedAlias'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Alias'
            example:
              version: 1
      parameters:
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Set an alias to a version
      description: 'Setting `live` changes the version that the model''s name resolves to. The alias is
        set even if

        the version fails a check against the live version; the response then has a warning.'
      tags:
      - aliases
      operationId: setAlias
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
    - in: path
      name: alias
      required: true
      schema:
        type: string
        minLength: 1
    delete:
      responses:
        '204':
          description: No Content
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Delete an alias
      tags:
      - aliases
      operationId: deleteAlias
      security:
      - key:
        - train
      - {}
  /models/{name}/rollback:
    post:
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Alias'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      requestBody:
        required: false
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Move'
            example:
              from: 3
      parameters:
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Roll back to the previous live version
      description: 'Each request moves `live` one promotion back. With `from`, a retry changes nothing
        and returns

        the same response.'
      tags:
      - aliases
      operationId: rollBackModel
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
  /models/{name}/promotions:
    get:
      parameters:
      - in: query
        name: limit
        description: 'Default: `50`.'
        schema:
          type: integer
          minimum: 1
          maximum: 10000
        required: false
      - in: query
        name: cursor
        description: The `next` value of the previous page.
        schema:
          type: string
          pattern: ^[0-9]{1,9}$
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/PromotionPage'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: List the promotion history, newest first
      tags:
      - aliases
      operationId: listPromotions
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
  /models/{ref}/export:
    get:
      parameters:
      - in: query
        name: format
        description: 'Default: `json`.'
        schema:
          type: string
          enum:
          - json
          - onnx
          - sql
        required: false
      - in: query
        name: dialect
        description: 'The SQL dialect. Default: `postgresql`.'
        schema:
          type: string
          enum:
          - postgresql
          - sqlite
        required: false
      - in: query
        name: table
        description: 'The table to score. Default: `input`.'
        schema:
          type: string
          minLength: 1
        required: false
      - in: query
        name: schema
        description: The table's schema.
        schema:
          type: string
          minLength: 1
        required: false
      - in: query
        name: keep
        description: Input columns to include in the query's output.
        schema:
          type: array
          items:
            type: string
            minLength: 1
        required: false
        explode: false
        style: form
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ExportedModel'
            text/plain:
              schema:
                type: string
            application/octet-stream:
              schema:
                type: string
                format: binary
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: Export a version as JSON, ONNX or SQL
      description: '`POST /models` imports the JSON export. ONNX and SQL do not support text or image
        features.'
      tags:
      - exports
      operationId: exportModel
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
  /models/{ref}/schema:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                type: object
                description: A JSON Schema, draft 2020-12.
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get the JSON Schema of a version's input rows, with an example
      description: A `predict` key gets only the levels and words that occur in several training rows.
      tags:
      - exports
      operationId: getRowSchema
      security:
      - key:
        - predict
      - {}
    parameters:
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
  /models/{ref}/plots/{kind}.{format}:
    get:
      parameters:
      - in: query
        name: theme
        description: 'Default: `light`.'
        schema:
          type: string
          enum:
          - light
          - dark
        required: false
      - in: query
        name: compare
        description: 'learning-curve: another version to overlay. May be repeated.'
        schema:
          type: array
          maxItems: 7
          items:
            type: string
        required: false
        explode: true
        style: form
      - in: query
        name: x
        description: 'decision-boundary: a feature. cost-surface: a term.'
        schema:
          type: string
        required: false
      - in: query
        name: y
        description: Like `x`. The defaults are the two with the largest weights.
        schema:
          type: string
        required: false
      - in: query
        name: iteration
        description: 'decision-boundary: use the last θ snapshot at or before this iteration.'
        schema:
          type: integer
          minimum: 0
          maximum: 1000000000000
        required: false
      - in: query
        name: class
        description: Show only this class.
        schema:
          type: string
        required: false
      - in: query
        name: split
        description: The rows that a metrics plot uses. Defaults to validation, if there are such rows.
        schema:
          type: string
          enum:
          - validation
          - training
        required: false
      - in: header
        name: If-None-Match
        description: The `ETag` of a cached copy.
        schema:
          type: string
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
        '200':
          description: The rendered plot.
          content:
            image/svg+xml:
              schema:
                type: string
                format: binary
            image/png:
              schema:
                type: string
                format: binary
        '304':
          description: The plot still matches `If-None-Match`.
      summary: Render a plot of a version
      description: Returns 422, with the reason, if the plot is unavailable for this version.
      tags:
      - plots
      operationId: getPlot
      security:
      - key:
        - train
      - {}
    parameters:
    - in: path
      name: kind
      required: true
      schema:
        type: string
        enum:
        - learning-curve
        - decision-boundary
        - cost-surface
        - roc
        - precision-recall
        - calibration
        - confusion
        - coefficients
        - search
    - in: path
      name: format
      required: true
      schema:
        type: string
        enum:
        - svg
        - png
    - in: path
      name: ref
      required: true
      schema:
        type: string
        minLength: 1
  /predict:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Predictions'
            text/csv:
              schema:
                type: string
              example: 'label,probability,No,Yes

                Yes,0.78,0.22,0.78

                '
            application/vnd.apache.parquet:
              schema:
                type: string
                format: binary
          headers:
            Logitd-Model:
              schema:
                type: string
              description: 'With CSV or Parquet: NAME:VERSION.'
            Logitd-Warnings:
              schema:
                type: string
              description: 'With CSV or Parquet: any warnings, as JSON.'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - in: query
        name: model
        description: NAME, NAME:VERSION or NAME@ALIAS.
        schema:
          type: string
          examples:
          - churn
        required: true
      - in: query
        name: threshold
        description: Overrides the model's threshold.
        schema:
          type: number
          minimum: 0.0
          maximum: 1.0
        required: false
      - in: query
        name: explain
        description: 'Adds each feature''s contribution to the logit. Default: `false`.'
        schema:
          type: boolean
        required: false
      - in: query
        name: unknown
        description: 'How to handle a category that was not seen in training. Default: `average`.'
        schema:
          type: string
          enum:
          - average
          - error
        required: false
      - in: query
        name: features
        schema:
          type: object
        style: form
        explode: true
        example:
          months: 3
          monthly_fee: 80
          contract: monthly
          support_calls: 2
      - $ref: '#/components/parameters/RequestId'
      summary: Predict for one row
      description: 'Each feature is a query parameter. Prefix a feature that has the name of an option
        with `x.`, as

        in `x.model=`.'
      tags:
      - predictions
      operationId: predictRow
      security:
      - key:
        - predict
      - {}
    post:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Predictions'
            text/csv:
              schema:
                type: string
              example: 'label,probability,No,Yes

                Yes,0.78,0.22,0.78

                '
            application/vnd.apache.parquet:
              schema:
                type: string
                format: binary
          headers:
            Logitd-Model:
              schema:
                type: string
              description: 'With CSV or Parquet: NAME:VERSION.'
            Logitd-Warnings:
              schema:
                type: string
              description: 'With CSV or Parquet: any warnings, as JSON.'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - in: query
        name: columns
        description: Column names, for a file without a header.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: query
        name: format
        schema:
          type: string
          enum:
          - csv
          - json
          - jsonl
          - parquet
          - arrow
          - xlsx
          - libsvm
          - images
        required: false
      - in: query
        name: header
        description: Whether the first line has the column names.
        schema:
          type: boolean
        required: false
      - in: query
        name: delimiter
        description: A single character, or comma, semicolon, tab, pipe or space.
        schema:
          type: string
        required: false
      - in: query
        name: decimal
        description: 'The decimal separator: a point or a comma.'
        schema:
          type: string
        required: false
      - in: query
        name: encoding
        description: The text encoding if it is not UTF-8, such as cp1252.
        schema:
          type: string
        required: false
      - in: query
        name: skip_rows
        description: The number of lines to skip before the table.
        schema:
          type: integer
        required: false
      - in: query
        name: sheet
        description: The worksheet, by name or by 1-based position.
        schema:
          type: string
        required: false
      - in: query
        name: missing_values
        description: Strings that represent a missing value.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: query
        name: date_format
        description: The date format, such as %d/%m/%Y.
        schema:
          type: string
        required: false
      - in: query
        name: percent_columns
        description: Columns in which a plain 12.5 means 12.5%.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: query
        name: fraction_columns
        description: Columns in which a plain 0.125 means 12.5%.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - in: query
        name: model
        description: NAME, NAME:VERSION or NAME@ALIAS. Required here for a file.
        schema:
          type: string
        required: false
      - in: query
        name: threshold
        description: Overrides the model's threshold.
        schema:
          type: number
          minimum: 0.0
          maximum: 1.0
        required: false
      - in: query
        name: explain
        description: 'Adds each feature''s contribution to the logit. Default: `false`.'
        schema:
          type: boolean
        required: false
      - in: query
        name: unknown
        description: 'How to handle a category that was not seen in training. Default: `average`.'
        schema:
          type: string
          enum:
          - average
          - error
        required: false
      - in: query
        name: keep
        description: Input columns to copy to the response.
        schema:
          type: array
          items:
            type: string
        required: false
        explode: false
        style: form
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Predict for many rows, or for a file
      description: 'Send `instances` as JSON, with the options in the body or in the query. Alternatively,
        set

        `model` in the query and send an image or a file in any dataset format, as the body or as the

        multipart field `file`. `Accept` selects a JSON, CSV or Parquet response.'
      tags:
      - predictions
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/PredictRequest'
            example:
              model: churn
              instances:
              - months: 3
                monthly_fee: 80
                contract: monthly
                support_calls: 2
          multipart/form-data:
            schema:
              $ref: '#/components/schemas/PredictForm'
          text/csv:
            schema:
              type: string
            example: 'months,monthly_fee,contract,support_calls

              3,80,monthly,2

              '
          image/png:
            schema:
              type: string
              format: binary
          image/jpeg:
            schema:
              type: string
              format: binary
          application/octet-stream:
            schema:
              type: string
              format: binary
      operationId: predictRows
      security:
      - key:
        - predict
      - {}
  /v2:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ServerMetadata'
        default:
          $ref: '#/components/responses/InferenceFailure'
        '413':
          $ref: '#/components/responses/InferencePayloadTooLarge'
        '429':
          $ref: '#/components/responses/InferenceTooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get server metadata
      tags:
      - inference
      operationId: getServerMetadata
      security:
      - key:
        - predict
      - {}
  /v2/health/live:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Readiness'
        default:
          $ref: '#/components/responses/InferenceFailure'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Check that the process responds
      tags:
      - inference
      operationId: getServerLiveness
      security: []
  /v2/health/ready:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Readiness'
        default:
          $ref: '#/components/responses/InferenceFailure'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Check that the process and the database respond
      tags:
      - inference
      operationId: getServerReadiness
      security: []
  /v2/models/{name}:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ModelMetadata'
        default:
          $ref: '#/components/responses/InferenceFailure'
        '413':
          $ref: '#/components/responses/InferencePayloadTooLarge'
        '429':
          $ref: '#/components/responses/InferenceTooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get a model's tensor metadata
      tags:
      - inference
      operationId: getModelMetadata
      security:
      - key:
        - predict
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
  /v2/models/{name}/ready:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Readiness'
        default:
          $ref: '#/components/responses/InferenceFailure'
        '413':
          $ref: '#/components/responses/InferencePayloadTooLarge'
        '429':
          $ref: '#/components/responses/InferenceTooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Check that a model can be served
      tags:
      - inference
      operationId: getModelReadiness
      security:
      - key:
        - predict
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
  /v2/models/{name}/infer:
    post:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Inference'
            application/octet-stream:
              schema:
                type: string
                format: binary
          headers:
            Inference-Header-Content-Length:
              description: The length in bytes of the body's JSON, if binary tensors follow it.
              schema:
                type: integer
                minimum: 0
        default:
          $ref: '#/components/responses/InferenceFailure'
        '413':
          $ref: '#/components/responses/InferencePayloadTooLarge'
        '429':
          $ref: '#/components/responses/InferenceTooManyRequests'
      parameters:
      - in: header
        name: Inference-Header-Content-Length
        description: The length in bytes of the body's JSON, if binary tensors follow it.
        schema:
          type: integer
          minimum: 0
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Run inference on tensors
      tags:
      - inference
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/InferenceRequest'
            example:
              inputs:
              - name: rows
                datatype: FP64
                shape:
                - 1
                - 2
                data:
                - 1.5
                - 2
          application/octet-stream:
            schema:
              type: string
              format: binary
      operationId: inferWithModel
      security:
      - key:
        - predict
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
  /v2/models/{name}/versions/{version}:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ModelMetadata'
        default:
          $ref: '#/components/responses/InferenceFailure'
        '413':
          $ref: '#/components/responses/InferencePayloadTooLarge'
        '429':
          $ref: '#/components/responses/InferenceTooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get a version's tensor metadata
      tags:
      - inference
      operationId: getVersionMetadata
      security:
      - key:
        - predict
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
    - in: path
      name: version
      required: true
      schema:
        type: string
        minLength: 1
  /v2/models/{name}/versions/{version}/ready:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Readiness'
        default:
          $ref: '#/components/responses/InferenceFailure'
        '413':
          $ref: '#/components/responses/InferencePayloadTooLarge'
        '429':
          $ref: '#/components/responses/InferenceTooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Check that a version can be served
      tags:
      - inference
      operationId: getVersionReadiness
      security:
      - key:
        - predict
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
    - in: path
      name: version
      required: true
      schema:
        type: string
        minLength: 1
  /v2/models/{name}/versions/{version}/infer:
    post:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Inference'
            application/octet-stream:
              schema:
                type: string
                format: binary
          headers:
            Inference-Header-Content-Length:
              description: The length in bytes of the body's JSON, if binary tensors follow it.
              schema:
                type: integer
                minimum: 0
        default:
          $ref: '#/components/responses/InferenceFailure'
        '413':
          $ref: '#/components/responses/InferencePayloadTooLarge'
        '429':
          $ref: '#/components/responses/InferenceTooManyRequests'
      parameters:
      - in: header
        name: Inference-Header-Content-Length
        description: The length in bytes of the body's JSON, if binary tensors follow it.
        schema:
          type: integer
          minimum: 0
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Run inference on tensors with a specific version
      tags:
      - inference
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/InferenceRequest'
            example:
              inputs:
              - name: rows
                datatype: FP64
                shape:
                - 1
                - 2
                data:
                - 1.5
                - 2
          application/octet-stream:
            schema:
              type: string
              format: binary
      operationId: inferWithVersion
      security:
      - key:
        - predict
      - {}
    parameters:
    - in: path
      name: name
      required: true
      schema:
        type: string
        minLength: 1
    - in: path
      name: version
      required: true
      schema:
        type: string
        minLength: 1
  /keys:
    post:
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '201':
          description: Created
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/NewKey'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Key'
            example:
              name: shop
              scope: predict
      parameters:
      - $ref: '#/components/parameters/ContentEncoding'
      - $ref: '#/components/parameters/RequestId'
      summary: Create a key
      description: Only this response contains the secret.
      tags:
      - keys
      operationId: createKey
      security:
      - key:
        - admin
      - {}
    get:
      parameters:
      - in: query
        name: limit
        description: 'Default: `50`.'
        schema:
          type: integer
          minimum: 1
          maximum: 10000
        required: false
      - in: query
        name: cursor
        description: The `next` value of the previous page.
        schema:
          type: string
          pattern: ^[0-9]{1,9}$
        required: false
      - $ref: '#/components/parameters/RequestId'
      responses:
        '422':
          $ref: '#/components/responses/UNPROCESSABLE_CONTENT'
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/KeyPage'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      summary: List keys, newest first
      tags:
      - keys
      operationId: listKeys
      security:
      - key:
        - admin
      - {}
  /keys/{id}:
    delete:
      responses:
        '204':
          description: No Content
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Revoke a key
      description: Every process rejects the key within a second.
      tags:
      - keys
      operationId: revokeKey
      security:
      - key:
        - admin
      - {}
    parameters:
    - in: path
      name: id
      required: true
      schema:
        type: string
        minLength: 1
  /health/live:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Health'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Check that the process responds
      tags:
      - health
      operationId: getLiveness
      security: []
  /health/ready:
    get:
      responses:
        '200':
          description: OK
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Health'
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Check that the process and the database respond
      description: 'Returns 503 if the database does not respond within two seconds, or if its schema
        belongs to

        another release.'
      tags:
      - health
      operationId: getReadiness
      security: []
  /metrics:
    get:
      responses:
        '200':
          description: OK
          content:
            text/plain:
              schema:
                type: string
        default:
          $ref: '#/components/responses/DEFAULT_ERROR'
        '413':
          $ref: '#/components/responses/PayloadTooLarge'
        '429':
          $ref: '#/components/responses/TooManyRequests'
      parameters:
      - $ref: '#/components/parameters/RequestId'
      summary: Get Prometheus metrics, summed over the server's processes
      tags:
      - health
      operationId: getMetrics
      security:
      - key:
        - train
      - {}
tags:
- name: datasets
  description: Immutable tables for training and evaluation.
- name: jobs
  description: Training jobs. Each successful job creates a model version.
- name: models
  description: Immutable model versions. A `ref` is NAME (the live version), NAME:VERSION or NAME@ALIAS.
- name: aliases
  description: Named references to versions. A model name alone resolves to the alias `live`.
- name: exports
  description: Model versions with their preprocessing, for scoring outside the service.
- name: plots
  description: Plots of a model version, as SVG or PNG.
- name: predictions
  description: Probabilities and labels for rows.
- name: inference
  description: The Open Inference Protocol, with Triton's binary tensors. A `name` may be NAME@ALIAS.
- name: keys
  description: API keys and their scopes.
- name: health
  description: Health checks and metrics, for load balancers and monitoring.
openapi: 3.1.0
components:
  schemas:
    Problem:
      type: object
      properties:
        status:
          type: integer
          description: The HTTP status.
          examples:
          - 422
        title:
          type: string
          description: The HTTP reason phrase.
          examples:
          - Unprocessable Entity
        code:
          type: string
          description: A stable, machine-readable code.
          examples:
          - unknown_column
        detail:
          type: string
          description: The cause and the remedy.
          examples:
          - 'target: ''churn'' is not a column of ''customers''.'
        errors:
          type: object
          description: The error messages for each invalid field.
          additionalProperties:
            type: array
            items:
              type: string
        features:
          type: array
          description: The features that are absent from a row.
          items:
            type: string
        job:
          type: object
          description: The failed job, if the request waited for it.
          additionalProperties: {}
      required:
      - code
      - detail
      - status
      - title
      additionalProperties: false
    InferenceError:
      type: object
      properties:
        error:
          type: string
      required:
      - error
      additionalProperties: false
    PaginationMetadata:
      type: object
      properties:
        total:
          type: integer
          description: Total number of items.
        total_pages:
          type: integer
          description: Total number of pages.
        first_page:
          type: integer
          description: First available page number.
        last_page:
          type: integer
          description: Last available page number.
        page:
          type: integer
          description: Current page number.
        previous_page:
          type: integer
          description: Previous page number.
        next_page:
          type: integer
          description: Next page number.
      additionalProperties: false
    UploadForm:
      type: object
      properties:
        name:
          type: string
          description: The dataset name. Defaults to the file name without its extension, or else the
            ID.
        columns:
          type: array
          description: Column names, for a file without a header.
          items:
            type: string
        format:
          type: string
          enum:
          - csv
          - json
          - jsonl
          - parquet
          - arrow
          - xlsx
          - libsvm
          - images
        header:
          type: boolean
          description: Whether the first line has the column names.
        delimiter:
          type: string
          description: A single character, or comma, semicolon, tab, pipe or space.
        decimal:
          type: string
          description: 'The decimal separator: a point or a comma.'
        encoding:
          type: string
          description: The text encoding if it is not UTF-8, such as cp1252.
        skip_rows:
          type: integer
          description: The number of lines to skip before the table.
        sheet:
          type: string
          description: The worksheet, by name or by 1-based position.
        missing_values:
          type: array
          description: Strings that represent a missing value.
          items:
            type: string
        date_format:
          type: string
          description: The date format, such as %d/%m/%Y.
        percent_columns:
          type: array
          description: Columns in which a plain 12.5 means 12.5%.
          items:
            type: string
        fraction_columns:
          type: array
          description: Columns in which a plain 0.125 means 12.5%.
          items:
            type: string
        file:
          type: string
          format: binary
      required:
      - file
      additionalProperties: false
    Notice:
      type: object
      properties:
        code:
          type: string
          description: A stable, machine-readable code.
          examples:
          - not_converged
        message:
          type: string
          description: A human-readable message.
      required:
      - code
      - message
      additionalProperties: false
    Column:
      type: object
      properties:
        name:
          type: string
          examples:
          - tenure
        type:
          type: string
          enum:
          - number
          - category
          - text
          - date
          - identifier
          - image
        missing:
          type: integer
          description: The number of missing values.
        constant:
          type: boolean
          description: Whether all rows have the same value.
        mean:
          type:
          - number
          - 'null'
        min:
          type:
          - number
          - 'null'
        max:
          type:
          - number
          - 'null'
        levels:
          type:
          - integer
          - 'null'
          description: The number of levels of a category column.
        problem:
          type:
          - string
          - 'null'
          description: Why the column cannot be used as its type.
        colour:
          type:
          - boolean
          - 'null'
          description: Whether any image is in color.
        unit:
          type:
          - string
          - 'null'
          description: 'For percentages: `percent` if 12.5% is 12.5, `fraction` if it is 0.125.'
        extreme_values:
          type:
          - object
          - 'null'
          description: Outliers that account for nearly all of the variance, with their counts.
          additionalProperties:
            type: integer
      additionalProperties: false
    Dataset:
      type: object
      properties:
        id:
          type: string
        name:
          type: string
          examples:
          - churn
        rows:
          type: integer
          examples:
          - 1000
        created_at:
          type:
          - string
          - 'null'
          format: date-time
        read_as:
          type: object
          description: The options with which the file was parsed.
          examples:
          - format: csv
            header: true
          additionalProperties: {}
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
        columns:
          type: array
          items:
            $ref: '#/components/schemas/Column'
      additionalProperties: false
    DatasetPage:
      type: object
      properties:
        items:
          type: array
          items:
            $ref: '#/components/schemas/Dataset'
        next:
          type:
          - string
          - 'null'
          description: The cursor of the next page; null on the last page.
      additionalProperties: false
    RowPage:
      type: object
      properties:
        items:
          type: array
          items:
            type: object
            additionalProperties: {}
        next:
          type:
          - string
          - 'null'
          description: The cursor of the next page; null on the last page.
      additionalProperties: false
    Validation:
      type: object
      properties:
        fraction:
          type: number
          minimum: 0.0
          maximum: 1.0
          description: The fraction of each class to hold out.
        folds:
          type: integer
          minimum: 2
          maximum: 100
          description: The number of stratified cross-validation folds.
        dataset:
          type: string
          description: A validation dataset with the same columns.
        group:
          type:
          - string
          - 'null'
          description: A column of group IDs; no group is split between training and validation. Defaults
            to a column that is named like a key and has many repeated values; null disables grouping.
        time:
          type: string
          description: A date or number column. The latest rows are held out.
      additionalProperties: false
    JobRequest:
      type: object
      properties:
        base:
          type: string
          description: A version whose requested options this job inherits, and may override.
        dataset:
          type: string
          description: A dataset ID, or a name for the newest such dataset. Required without base.
        target:
          type: string
          description: The label column. Required without base.
        model:
          type:
          - string
          - 'null'
          description: The model that gets the new version. Defaults to the dataset's name.
        features:
          type:
          - array
          - 'null'
          minItems: 1
          description: The columns to use, in this order.
          items:
            type: string
        exclude:
          type:
          - array
          - 'null'
          description: Columns to exclude.
          items:
            type: string
        types:
          type:
          - object
          - 'null'
          description: Type overrides, by column.
          additionalProperties:
            type: string
            enum:
            - number
            - category
            - text
            - date
            - identifier
            - image
        positive:
          type:
          - string
          - number
          - boolean
          - 'null'
          description: The positive class (y = 1). Defaults to the greater of two labels.
        solver:
          type: string
          enum:
          - auto
          - gradient_descent
          - sgd
          - cg
          - bfgs
          - lbfgs
          - newton
          description: 'The algorithm that minimizes J. Default: `auto`.'
        learning_rate:
          description: The step size α of gradient_descent and sgd. A list is searched.
          anyOf:
          - type: number
            minimum: 0.0
          - type: array
            minItems: 1
            items:
              type: number
              minimum: 0.0
          - type: 'null'
        max_iterations:
          type:
          - integer
          - 'null'
          minimum: 0
          maximum: 1000000000
          description: The iteration limit; 0 only evaluates J.
        tolerance:
          type: number
          minimum: 0.0
          description: 'The fit has converged when no gradient entry exceeds this. Default: `1e-08`.'
        initial_theta:
          description: 'The starting θ. A list starts with the intercept and uses the columns'' units.
            Default: `zeros`.'
          anyOf:
          - type: string
            enum:
            - zeros
            - random
          - type: array
            minItems: 1
            items:
              type: number
          - type: array
            minItems: 1
            items:
              type: array
              minItems: 1
              items:
                type: number
        lambda:
          description: The regularization strength. Defaults to 1, to 0 with firth, and to auto with text.
            A list or auto is searched.
          anyOf:
          - type: number
            minimum: 0.0
            maximum: 1.0e+30
          - type: array
            minItems: 1
            items:
              type: number
              minimum: 0.0
              maximum: 1.0e+30
          - type: string
            enum:
            - auto
          - type: 'null'
        l1_ratio:
          type: number
          minimum: 0.0
          maximum: 1.0
          description: 'The L1 fraction of the penalty: 0 is ridge, and 1 is lasso. Default: `0.0`.'
        standardize:
          type: boolean
          description: 'Whether the penalty and gradient steps apply to standardized features. Default:
            `true`.'
        polynomial_degree:
          type: integer
          minimum: 1
          maximum: 20
          description: 'The maximum degree of products of numeric features. Default: `1`.'
        image_size:
          type: integer
          minimum: 1
          maximum: 64
          description: 'The width and height to which images are scaled. Default: `16`.'
        image_colour:
          type:
          - boolean
          - 'null'
          description: Whether to use color or grayscale. Defaults to color if any image has color.
        multiclass:
          type: string
          enum:
          - one_vs_all
          - softmax
          description: 'The strategy for more than two classes. Default: `one_vs_all`.'
        missing:
          type: string
          enum:
          - impute
          - drop
          - error
          description: 'How to handle missing values. Default: `impute`.'
        weight:
          type:
          - string
          - 'null'
          description: A column of sample weights.
        weight_type:
          type:
          - string
          - 'null'
          enum:
          - frequency
          - sampling
          - null
          description: Defaults to frequency if every weight is an integer, and otherwise to sampling.
        class_weight:
          description: Multiplies each class's loss in J.
          anyOf:
          - type: string
            enum:
            - balanced
          - type: object
            additionalProperties:
              type: number
              minimum: 0.0
              maximum: 1000000000000000.0
          - type: 'null'
        firth:
          type: boolean
          description: 'Whether to use Firth''s bias reduction instead of the penalty. Default: `false`.'
        threshold:
          description: 'The minimum probability at which the positive class is predicted. Default: `0.5`.'
          anyOf:
          - type: number
            minimum: 0.0
            maximum: 1.0
          - type: string
            enum:
            - best_f1
        validation:
          description: The validation split. Defaults to a fraction of 0.2.
          anyOf:
          - $ref: '#/components/schemas/Validation'
          - type: 'null'
        select_by:
          type: string
          enum:
          - cost
          - accuracy
          - auc
          description: 'The metric that a hyperparameter search optimizes. Default: `cost`.'
        promote:
          type: string
          enum:
          - auto
          - always
          - never
          - if_better
          description: 'When to promote the new version to live. Default: `auto`.'
        seed:
          type: integer
          minimum: 0
          maximum: 9223372036854775807
          description: 'The random seed for splits, shuffling and a random initial θ. Default: `0`.'
        engine:
          type: string
          enum:
          - local
          - streamed
          - dask
          description: 'Where the training rows are held. local streams them from disk if they do not
            fit in memory. Default: `local`.'
      additionalProperties: false
    Check:
      type: object
      properties:
        code:
          type: string
          enum:
          - features
          - feature_types
          - classes
          - options
          - converged
          - row_count
          - input_shift
          - quality
        passed:
          type: boolean
        message:
          type: string
      additionalProperties: false
    Progress:
      type: object
      properties:
        fraction:
          type:
          - number
          - 'null'
          description: The estimated fraction completed.
        iteration:
          type: integer
        cost:
          type:
          - number
          - 'null'
          description: The cost J; for one-vs-all, the mean over classifiers.
      additionalProperties: false
    Seconds:
      type: object
      properties:
        queued:
          type:
          - number
          - 'null'
        load:
          type:
          - number
          - 'null'
          description: Loading the dataset.
        fit:
          type:
          - number
          - 'null'
          description: From the loaded dataset to the θ fitted on all rows.
        validation:
          type:
          - number
          - 'null'
          description: Fitting the validation splits, including any search.
        checks:
          type:
          - number
          - 'null'
          description: Computing statistics for the promotion checks.
        total:
          type:
          - number
          - 'null'
          description: From submission to the end.
      additionalProperties: false
    Job:
      type: object
      properties:
        id:
          type: string
        status:
          type: string
          enum:
          - queued
          - running
          - succeeded
          - failed
          - cancelled
        dataset:
          type: string
          description: The dataset ID, resolved at submission.
        model:
          type: string
          examples:
          - churn
        attempts:
          type: integer
          description: More than 1 if a worker died during the job.
        version:
          type:
          - integer
          - 'null'
          examples:
          - 1
        live:
          type:
          - boolean
          - 'null'
          description: Whether the version was promoted to live.
        positive:
          type:
          - string
          - number
          - boolean
          - 'null'
          examples:
          - 'Yes'
        error:
          anyOf:
          - $ref: '#/components/schemas/Notice'
          - type: 'null'
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
        checks:
          type: array
          description: The promotion checks; empty if there was no version to compare with.
          items:
            $ref: '#/components/schemas/Check'
        progress:
          $ref: '#/components/schemas/Progress'
        seconds:
          $ref: '#/components/schemas/Seconds'
        created_at:
          type:
          - string
          - 'null'
          format: date-time
        started_at:
          type:
          - string
          - 'null'
          format: date-time
        ended_at:
          type:
          - string
          - 'null'
          format: date-time
      additionalProperties: false
    JobPage:
      type: object
      properties:
        items:
          type: array
          items:
            $ref: '#/components/schemas/Job'
        next:
          type:
          - string
          - 'null'
          description: The cursor of the next page; null on the last page.
      additionalProperties: false
    Curve:
      type: object
      properties:
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
        iteration:
          type: array
          description: The iteration numbers; 0 is the initial θ.
          examples:
          - - 0
            - 1
            - 2
          items:
            type: integer
        cost:
          type: array
          description: J on all training rows.
          examples:
          - - 0.6931
            - 0.43
            - 0.41
          items:
            type:
            - number
            - 'null'
        error:
          type: array
          description: The misclassification rate.
          examples:
          - - 0.73
            - 0.21
            - 0.2
          items:
            type:
            - number
            - 'null'
      additionalProperties: false
    History:
      type: object
      properties:
        curves:
          type: array
          description: One curve per classifier.
          items:
            $ref: '#/components/schemas/Curve'
      additionalProperties: false
    GivenModel:
      type: object
      properties:
        name:
          type: string
        features:
          type: array
          minItems: 1
          description: The names of the numeric features.
          items:
            type: string
            minLength: 1
        theta:
          description: The coefficients, intercept first; one list per class if there are more than two.
          anyOf:
          - type: array
            minItems: 1
            items:
              type: number
          - type: array
            minItems: 1
            items:
              type: array
              minItems: 1
              items:
                type: number
        classes:
          type:
          - array
          - 'null'
          minItems: 2
          description: With two classes, the second is positive. Defaults to 0, 1, ...
          items:
            type:
            - string
            - number
            - boolean
        polynomial_degree:
          type: integer
          minimum: 1
          maximum: 20
          description: 'Default: `1`.'
        multiclass:
          type: string
          enum:
          - one_vs_all
          - softmax
          description: 'Default: `one_vs_all`.'
        threshold:
          type: number
          minimum: 0.0
          maximum: 1.0
          description: 'Default: `0.5`.'
        target:
          type:
          - string
          - 'null'
          description: The label column, for evaluation.
        promote:
          type: string
          enum:
          - auto
          - always
          - never
          description: 'Default: `auto`.'
      required:
      - features
      - name
      - theta
      additionalProperties: false
    ExportedFeature:
      type: object
      properties:
        name:
          type: string
          minLength: 1
        type:
          type: string
          enum:
          - number
          - category
          - date
          - text
          - image
        has_gaps:
          type: boolean
          description: Whether the feature has a `:missing` term.
        levels:
          type: array
          description: The levels of a category, or the vocabulary of a text.
          items:
            type: string
        pooled:
          type: array
          description: Infrequent values that are grouped into the last level.
          items:
            type: string
        rarities:
          type: array
          description: Inverse document frequencies.
          items:
            type: number
        row_counts:
          type: array
          description: The number of training rows with each level or word.
          items:
            type: integer
        side:
          type: integer
          minimum: 1
          maximum: 64
          description: The width and height of an image, in pixels.
        colour:
          type: boolean
        min:
          type: number
          description: The training minimum; for a date, in days since 1970.
        max:
          type: number
          description: The training maximum; for a date, in days since 1970.
        unit:
          type: string
          enum:
          - percent
          - fraction
          description: The scale of a number that is a percentage.
        is_complete:
          type: boolean
          description: Whether a text had no missing value in training.
      required:
      - name
      - type
      additionalProperties: false
    Encoding:
      type: object
      properties:
        features:
          type: array
          minItems: 1
          maxItems: 1000000
          items:
            $ref: '#/components/schemas/ExportedFeature'
        degree:
          type: integer
          minimum: 1
          maximum: 20
        is_centred:
          type: boolean
        means:
          type: array
          description: The training mean of each term.
          items:
            type: number
        scales:
          type: array
          description: The scale that each term is divided by.
          items:
            type: number
      required:
      - degree
      - features
      - is_centred
      - means
      - scales
      additionalProperties: false
    ExportedModel:
      type: object
      properties:
        format:
          type: integer
          enum:
          - 1
        name:
          type: string
          description: The model to which an import adds a version.
        version:
          type: integer
          description: The exported version; an import gets a new number.
        target:
          type:
          - string
          - 'null'
        classes:
          type: array
          minItems: 2
          maxItems: 10000
          items:
            type:
            - string
            - number
            - boolean
        link:
          type: string
          enum:
          - binary
          - one_vs_all
          - softmax
        threshold:
          type: number
          minimum: 0.0
          maximum: 1.0
        missing:
          type: string
          enum:
          - impute
          - drop
          - error
        encoding:
          $ref: '#/components/schemas/Encoding'
        theta:
          type: array
          minItems: 1
          maxItems: 10000
          description: The coefficients of the scaled terms.
          items:
            type: array
            items:
              type: number
        unused:
          type: array
          description: The indices of the terms that were excluded from the fit.
          items:
            type: integer
        promote:
          type: string
          enum:
          - auto
          - always
          - never
          writeOnly: true
          description: 'Default: `auto`.'
      required:
      - classes
      - encoding
      - format
      - link
      - missing
      - name
      - target
      - theta
      - threshold
      - unused
      additionalProperties: false
    Feature:
      type: object
      properties:
        name:
          type: string
          examples:
          - tenure
        type:
          type: string
          enum:
          - number
          - category
          - date
          - text
          - image
        levels:
          type: array
          description: A category's levels.
          items:
            type: string
        size:
          type: integer
          description: The width and height to which an image is scaled.
        colour:
          type: boolean
          description: Whether an image's color channels are used.
      additionalProperties: false
    Theta:
      type: object
      properties:
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
        intercept:
          type:
          - number
          - 'null'
        coefficients:
          type: object
          description: The coefficients, in the columns' original units.
          examples:
          - tenure: -0.05
          additionalProperties:
            type:
            - number
            - 'null'
      additionalProperties: false
    Candidate:
      type: object
      properties:
        lambda:
          type: number
        learning_rate:
          type:
          - number
          - 'null'
        score:
          type:
          - number
          - 'null'
          description: The score on all validation rows pooled; for cost, their log loss.
        fold_scores:
          type: array
          items:
            type:
            - number
            - 'null'
        converged:
          type:
          - boolean
          - 'null'
        chosen:
          type: boolean
        reason:
          type:
          - string
          - 'null'
          description: Why the score is null, if it is.
      additionalProperties: false
    Search:
      type: object
      properties:
        select_by:
          type: string
        candidates:
          type: array
          items:
            $ref: '#/components/schemas/Candidate'
      additionalProperties: false
    Baseline:
      type: object
      properties:
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
        accuracy:
          type:
          - number
          - 'null'
          description: The accuracy of always predicting the most frequent class.
        log_loss:
          type:
          - number
          - 'null'
          description: The log loss of always predicting the class frequencies.
      additionalProperties: false
    ClassScores:
      type: object
      properties:
        precision:
          type:
          - number
          - 'null'
        recall:
          type:
          - number
          - 'null'
        f1:
          type:
          - number
          - 'null'
        support:
          type:
          - number
          - 'null'
          description: The total weight of the class's rows.
      additionalProperties: false
    Confusion:
      type: object
      properties:
        classes:
          type: array
          items:
            type:
            - string
            - number
            - boolean
        matrix:
          type: array
          description: Rows are actual classes, and columns are predicted classes.
          items:
            type: array
            items:
              type:
              - number
              - 'null'
      additionalProperties: false
    Roc:
      type: object
      properties:
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
        threshold:
          type: array
          items:
            type:
            - number
            - 'null'
        false_positive_rate:
          type: array
          items:
            type:
            - number
            - 'null'
        true_positive_rate:
          type: array
          items:
            type:
            - number
            - 'null'
      additionalProperties: false
    PrecisionRecall:
      type: object
      properties:
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
        threshold:
          type: array
          items:
            type:
            - number
            - 'null'
        precision:
          type: array
          items:
            type:
            - number
            - 'null'
        recall:
          type: array
          items:
            type:
            - number
            - 'null'
      additionalProperties: false
    Calibration:
      type: object
      properties:
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
        predicted:
          type: array
          items:
            type:
            - number
            - 'null'
        observed:
          type: array
          items:
            type:
            - number
            - 'null'
        weight:
          type: array
          items:
            type:
            - number
            - 'null'
      additionalProperties: false
    Metrics:
      type: object
      properties:
        rows:
          type: integer
        accuracy:
          type:
          - number
          - 'null'
        log_loss:
          type:
          - number
          - 'null'
        auc:
          type:
          - number
          - 'null'
          description: For multiclass models, the mean one-vs-rest AUC.
        average_precision:
          type:
          - number
          - 'null'
        brier:
          type:
          - number
          - 'null'
        baseline:
          $ref: '#/components/schemas/Baseline'
        by_class:
          type: object
          additionalProperties:
            $ref: '#/components/schemas/ClassScores'
        confusion:
          $ref: '#/components/schemas/Confusion'
        roc:
          type: array
          items:
            $ref: '#/components/schemas/Roc'
        precision_recall:
          type: array
          items:
            $ref: '#/components/schemas/PrecisionRecall'
        calibration:
          type: array
          items:
            $ref: '#/components/schemas/Calibration'
      additionalProperties: false
    ModelMetrics:
      type: object
      properties:
        training:
          anyOf:
          - $ref: '#/components/schemas/Metrics'
          - type: 'null'
        validation:
          anyOf:
          - $ref: '#/components/schemas/Metrics'
          - type: 'null'
      additionalProperties: false
    Model:
      type: object
      properties:
        name:
          type: string
          examples:
          - churn
        version:
          type: integer
          examples:
          - 1
        aliases:
          type: array
          examples:
          - - live
          items:
            type: string
        created_at:
          type:
          - string
          - 'null'
          format: date-time
        job:
          type:
          - string
          - 'null'
        target:
          type:
          - string
          - 'null'
        classes:
          type: array
          description: The sorted classes; with two, the second is positive.
          examples:
          - - 'No'
            - 'Yes'
          items:
            type:
            - string
            - number
            - boolean
        positive:
          type:
          - string
          - number
          - boolean
          - 'null'
        rows:
          type:
          - integer
          - 'null'
        converged:
          type:
          - boolean
          - 'null'
        iterations:
          type:
          - integer
          - 'null'
        cost:
          type:
          - number
          - 'null'
          description: The cost J; for one-vs-all, the mean over classifiers.
        threshold:
          type:
          - number
          - 'null'
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
        features:
          type: array
          items:
            $ref: '#/components/schemas/Feature'
        theta:
          type: array
          items:
            $ref: '#/components/schemas/Theta'
        options:
          type: object
          description: All resolved options, as a job request that retrains the version.
          additionalProperties: {}
        requested_options:
          type:
          - object
          - 'null'
          description: The options that the job set explicitly, which `base` inherits.
          additionalProperties: {}
        checks:
          type: array
          description: The promotion checks; empty if there was no version to compare with.
          items:
            $ref: '#/components/schemas/Check'
        search:
          anyOf:
          - $ref: '#/components/schemas/Search'
          - type: 'null'
        metrics:
          $ref: '#/components/schemas/ModelMetrics'
      additionalProperties: false
    ModelName:
      type: object
      properties:
        name:
          type: string
        latest_version:
          type: integer
        aliases:
          type: object
          examples:
          - live: 1
          additionalProperties:
            type: integer
        updated_at:
          type:
          - string
          - 'null'
          format: date-time
      additionalProperties: false
    ModelPage:
      type: object
      properties:
        items:
          type: array
          items:
            $ref: '#/components/schemas/ModelName'
        next:
          type:
          - string
          - 'null'
          description: The cursor of the next page; null on the last page.
      additionalProperties: false
    Version:
      type: object
      properties:
        name:
          type: string
          examples:
          - churn
        version:
          type: integer
          examples:
          - 1
        aliases:
          type: array
          examples:
          - - live
          items:
            type: string
        created_at:
          type:
          - string
          - 'null'
          format: date-time
        job:
          type:
          - string
          - 'null'
        target:
          type:
          - string
          - 'null'
        classes:
          type: array
          description: The sorted classes; with two, the second is positive.
          examples:
          - - 'No'
            - 'Yes'
          items:
            type:
            - string
            - number
            - boolean
        positive:
          type:
          - string
          - number
          - boolean
          - 'null'
        rows:
          type:
          - integer
          - 'null'
        converged:
          type:
          - boolean
          - 'null'
        iterations:
          type:
          - integer
          - 'null'
        cost:
          type:
          - number
          - 'null'
          description: The cost J; for one-vs-all, the mean over classifiers.
      additionalProperties: false
    VersionPage:
      type: object
      properties:
        items:
          type: array
          items:
            $ref: '#/components/schemas/Version'
        next:
          type:
          - string
          - 'null'
          description: The cursor of the next page; null on the last page.
      additionalProperties: false
    LikelihoodRatio:
      type: object
      properties:
        statistic:
          type:
          - number
          - 'null'
        df:
          type: integer
        p_value:
          type:
          - number
          - 'null'
      additionalProperties: false
    Term:
      type: object
      properties:
        term:
          type: string
          examples:
          - intercept
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
        reference:
          type:
          - string
          - 'null'
          description: For a category level, its reference level.
        estimate:
          type:
          - number
          - 'null'
        std_error:
          type:
          - number
          - 'null'
        z:
          type:
          - number
          - 'null'
        p_value:
          type:
          - number
          - 'null'
        ci_low:
          type:
          - number
          - 'null'
          description: The lower bound of the 95% interval; see `interval_method`.
        ci_high:
          type:
          - number
          - 'null'
        odds_ratio:
          type:
          - number
          - 'null'
        odds_ratio_low:
          type:
          - number
          - 'null'
          description: The lower bound of the odds ratio's 95% interval.
        odds_ratio_high:
          type:
          - number
          - 'null'
      additionalProperties: false
    ClassifierFigures:
      type: object
      properties:
        deviance:
          type:
          - number
          - 'null'
        null_deviance:
          type:
          - number
          - 'null'
        residual_df:
          type:
          - number
          - 'null'
        null_df:
          type:
          - number
          - 'null'
        aic:
          type:
          - number
          - 'null'
        bic:
          type:
          - number
          - 'null'
        likelihood_ratio:
          anyOf:
          - $ref: '#/components/schemas/LikelihoodRatio'
          - type: 'null'
        class:
          type:
          - string
          - number
          - boolean
          - 'null'
      additionalProperties: false
    Summary:
      type: object
      properties:
        deviance:
          type:
          - number
          - 'null'
        null_deviance:
          type:
          - number
          - 'null'
        residual_df:
          type:
          - number
          - 'null'
        null_df:
          type:
          - number
          - 'null'
        aic:
          type:
          - number
          - 'null'
        bic:
          type:
          - number
          - 'null'
        likelihood_ratio:
          anyOf:
          - $ref: '#/components/schemas/LikelihoodRatio'
          - type: 'null'
        model:
          type: string
        version:
          type: integer
        rows:
          type:
          - integer
          - 'null'
        reason:
          type:
          - string
          - 'null'
          description: Why values are null, if any are.
        base_class:
          description: For softmax, the reference class.
        std_error_method:
          type:
          - string
          - 'null'
          enum:
          - information
          - sandwich
          - null
        interval_method:
          type:
          - string
          - 'null'
          enum:
          - wald
          - profile
          - approximate_profile
          - null
          description: How the intervals and p-values are computed.
        terms:
          type: array
          items:
            $ref: '#/components/schemas/Term'
        left_out:
          type: array
          description: Terms excluded because they are linearly dependent on earlier terms.
          items:
            type: string
        classifiers:
          type: array
          description: For one-vs-all, the fit statistics of each classifier.
          items:
            $ref: '#/components/schemas/ClassifierFigures'
      additionalProperties: false
    EvaluationRequest:
      type: object
      properties:
        dataset:
          type: string
        target:
          type:
          - string
          - 'null'
          description: The label column. Defaults to the model's target.
        labels:
          type: object
          description: A map from the dataset's label values to the model's classes.
          additionalProperties:
            type:
            - string
            - number
            - boolean
      required:
      - dataset
      additionalProperties: false
    Evaluation:
      type: object
      properties:
        rows:
          type: integer
        accuracy:
          type:
          - number
          - 'null'
        log_loss:
          type:
          - number
          - 'null'
        auc:
          type:
          - number
          - 'null'
          description: For multiclass models, the mean one-vs-rest AUC.
        average_precision:
          type:
          - number
          - 'null'
        brier:
          type:
          - number
          - 'null'
        baseline:
          $ref: '#/components/schemas/Baseline'
        by_class:
          type: object
          additionalProperties:
            $ref: '#/components/schemas/ClassScores'
        confusion:
          $ref: '#/components/schemas/Confusion'
        roc:
          type: array
          items:
            $ref: '#/components/schemas/Roc'
        precision_recall:
          type: array
          items:
            $ref: '#/components/schemas/PrecisionRecall'
        calibration:
          type: array
          items:
            $ref: '#/components/schemas/Calibration'
        model:
          type: string
        version:
          type: integer
        dataset:
          type: string
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
      additionalProperties: false
    VersionKey:
      type: object
      properties:
        model:
          type: string
        version:
          type: integer
      additionalProperties: false
    Difference:
      type: object
      properties:
        version:
          description: The value in `ref`.
        other:
          description: The value in `other`.
      additionalProperties: false
    FeatureDifferences:
      type: object
      properties:
        added:
          type: array
          description: Features that only `ref` has.
          items:
            type: string
        removed:
          type: array
          description: Features that only `other` has.
          items:
            type: string
        retyped:
          type: object
          additionalProperties:
            $ref: '#/components/schemas/Difference'
        reordered:
          type: boolean
          description: Whether the order of the common features differs.
      additionalProperties: false
    ComparedMetrics:
      type: object
      properties:
        version:
          $ref: '#/components/schemas/Metrics'
        other:
          $ref: '#/components/schemas/Metrics'
      additionalProperties: false
    Comparison:
      type: object
      properties:
        model:
          type: string
        version:
          type: integer
        other:
          $ref: '#/components/schemas/VersionKey'
        checks:
          type: array
          description: The promotion checks; empty if there was no version to compare with.
          items:
            $ref: '#/components/schemas/Check'
        features:
          $ref: '#/components/schemas/FeatureDifferences'
        options:
          type: object
          description: The options that differ.
          additionalProperties:
            $ref: '#/components/schemas/Difference'
        dataset:
          type:
          - string
          - 'null'
        metrics:
          anyOf:
          - $ref: '#/components/schemas/ComparedMetrics'
          - type: 'null'
        label_change_rate:
          type:
          - number
          - 'null'
          description: The fraction of the dataset's rows whose predicted label differs.
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
      additionalProperties: false
    Alias:
      type: object
      properties:
        from:
          type:
          - integer
          - 'null'
          writeOnly: true
          minimum: 1
          maximum: 2147483647
          description: Move the alias only if it points to this version; otherwise return 409.
        name:
          type: string
          readOnly: true
        alias:
          type: string
          readOnly: true
        version:
          type: integer
          minimum: 1
          maximum: 2147483647
        previous:
          type:
          - integer
          - 'null'
          readOnly: true
          description: The version that the alias pointed to before.
      required:
      - version
      additionalProperties: false
    CheckedAlias:
      type: object
      properties:
        from:
          type:
          - integer
          - 'null'
          writeOnly: true
          minimum: 1
          maximum: 2147483647
          description: Move the alias only if it points to this version; otherwise return 409.
        name:
          type: string
          readOnly: true
        alias:
          type: string
          readOnly: true
        version:
          type: integer
          minimum: 1
          maximum: 2147483647
        previous:
          type:
          - integer
          - 'null'
          readOnly: true
          description: The version that the alias pointed to before.
        checks:
          type: array
          description: The promotion checks; empty if there was no version to compare with.
          items:
            $ref: '#/components/schemas/Check'
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
      required:
      - version
      additionalProperties: false
    Move:
      type: object
      properties:
        from:
          type:
          - integer
          - 'null'
          writeOnly: true
          minimum: 1
          maximum: 2147483647
          description: Move the alias only if it points to this version; otherwise return 409.
      additionalProperties: false
    Promotion:
      type: object
      properties:
        version:
          type:
          - integer
          - 'null'
          description: Null while no version was live.
        cause:
          type: string
          enum:
          - published
          - promoted
          - rolled_back
          - removed
        since:
          type:
          - string
          - 'null'
          format: date-time
        until:
          type:
          - string
          - 'null'
          format: date-time
      additionalProperties: false
    PromotionPage:
      type: object
      properties:
        items:
          type: array
          items:
            $ref: '#/components/schemas/Promotion'
        next:
          type:
          - string
          - 'null'
          description: The cursor of the next page; null on the last page.
      additionalProperties: false
    Prediction:
      type: object
      properties:
        label:
          type:
          - string
          - number
          - boolean
          examples:
          - 'Yes'
        probability:
          type: number
          description: The probability of the positive class, or of the label if there are more than two
            classes.
          examples:
          - 0.78
        probabilities:
          type: object
          examples:
          - 'No': 0.22
            'Yes': 0.78
          additionalProperties:
            type: number
        scores:
          type: object
          description: 'One-vs-all: each classifier''s own h(x).'
          additionalProperties:
            type: number
        logit:
          type: number
          description: 'With explain: the baseline plus the contributions.'
        baseline:
          type: number
          description: 'With explain: the logit of the mean training row.'
        contributions:
          type: object
          description: 'With explain: log-odds by feature.'
          additionalProperties:
            type: number
        words:
          type: object
          description: 'With explain: log-odds by word of a text.'
          additionalProperties:
            type: number
        kept:
          type: object
          description: 'With keep: the row''s values in those columns.'
          additionalProperties: {}
      required:
      - label
      - probabilities
      - probability
      additionalProperties: false
    Predictions:
      type: object
      properties:
        model:
          type: string
          examples:
          - churn
        version:
          type: integer
          examples:
          - 1
        threshold:
          type:
          - number
          - 'null'
        positive:
          type:
          - string
          - number
          - boolean
          - 'null'
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
        predictions:
          type: array
          items:
            $ref: '#/components/schemas/Prediction'
      additionalProperties: false
    PredictRequest:
      type: object
      properties:
        model:
          type: string
          description: NAME, NAME:VERSION or NAME@ALIAS.
          examples:
          - churn
        threshold:
          type: number
          minimum: 0.0
          maximum: 1.0
          description: Overrides the model's threshold.
        explain:
          type: boolean
          description: 'Adds each feature''s contribution to the logit. Default: `false`.'
        unknown:
          type: string
          enum:
          - average
          - error
          description: 'How to handle a category that was not seen in training. Default: `average`.'
        instances:
          type: array
          description: Rows as objects, or as arrays in the order of the model's features.
          items:
            anyOf:
            - type: object
              additionalProperties: {}
            - type: array
              items: {}
      required:
      - instances
      - model
      additionalProperties: false
    PredictForm:
      type: object
      properties:
        columns:
          type: array
          description: Column names, for a file without a header.
          items:
            type: string
        format:
          type: string
          enum:
          - csv
          - json
          - jsonl
          - parquet
          - arrow
          - xlsx
          - libsvm
          - images
        header:
          type: boolean
          description: Whether the first line has the column names.
        delimiter:
          type: string
          description: A single character, or comma, semicolon, tab, pipe or space.
        decimal:
          type: string
          description: 'The decimal separator: a point or a comma.'
        encoding:
          type: string
          description: The text encoding if it is not UTF-8, such as cp1252.
        skip_rows:
          type: integer
          description: The number of lines to skip before the table.
        sheet:
          type: string
          description: The worksheet, by name or by 1-based position.
        missing_values:
          type: array
          description: Strings that represent a missing value.
          items:
            type: string
        date_format:
          type: string
          description: The date format, such as %d/%m/%Y.
        percent_columns:
          type: array
          description: Columns in which a plain 12.5 means 12.5%.
          items:
            type: string
        fraction_columns:
          type: array
          description: Columns in which a plain 0.125 means 12.5%.
          items:
            type: string
        model:
          type: string
          description: NAME, NAME:VERSION or NAME@ALIAS. Required here for a file.
        threshold:
          type: number
          minimum: 0.0
          maximum: 1.0
          description: Overrides the model's threshold.
        explain:
          type: boolean
          description: 'Adds each feature''s contribution to the logit. Default: `false`.'
        unknown:
          type: string
          enum:
          - average
          - error
          description: 'How to handle a category that was not seen in training. Default: `average`.'
        keep:
          type: array
          description: Input columns to copy to the response.
          items:
            type: string
        file:
          type: string
          format: binary
      required:
      - file
      additionalProperties: false
    ServerMetadata:
      type: object
      properties:
        name:
          type: string
        version:
          type: string
        extensions:
          type: array
          items:
            type: string
      additionalProperties: false
    Readiness:
      type: object
      properties:
        name:
          type: string
        live:
          type: boolean
        ready:
          type: boolean
      additionalProperties: false
    TensorMetadata:
      type: object
      properties:
        name:
          type: string
        datatype:
          type: string
          enum:
          - BOOL
          - INT8
          - INT16
          - INT32
          - INT64
          - UINT8
          - UINT16
          - UINT32
          - UINT64
          - FP16
          - FP32
          - FP64
          - BYTES
        shape:
          type: array
          items:
            type: integer
      required:
      - datatype
      - name
      - shape
      additionalProperties: false
    ModelMetadata:
      type: object
      properties:
        name:
          type: string
        versions:
          type: array
          description: The version that this metadata describes.
          items:
            type: string
        platform:
          type: string
        inputs:
          type: array
          items:
            $ref: '#/components/schemas/TensorMetadata'
        outputs:
          type: array
          items:
            $ref: '#/components/schemas/TensorMetadata'
        properties:
          type: object
          description: '`classes`, as JSON text.'
          additionalProperties: {}
      additionalProperties: false
    Tensor:
      type: object
      properties:
        name:
          type: string
        datatype:
          type: string
          enum:
          - BOOL
          - INT8
          - INT16
          - INT32
          - INT64
          - UINT8
          - UINT16
          - UINT32
          - UINT64
          - FP16
          - FP32
          - FP64
          - BYTES
        shape:
          type: array
          items:
            type: integer
        data:
          type: array
          description: Row-major; flat or nested.
          items: {}
        parameters:
          type: object
          description: '`content_type`, and `binary_data_size` instead of `data`.'
          additionalProperties: {}
      required:
      - datatype
      - name
      - shape
      additionalProperties: false
    WantedOutput:
      type: object
      properties:
        name:
          type: string
          enum:
          - predict
          - predict_proba
        parameters:
          type: object
          description: '`binary_data` and `content_type`.'
          additionalProperties: {}
      required:
      - name
      additionalProperties: false
    InferenceRequest:
      type: object
      properties:
        id:
          type: string
        parameters:
          type: object
          description: '`threshold`, `unknown`, `content_type` and `binary_data_output`.'
          additionalProperties: {}
        inputs:
          type: array
          description: One tensor of shape [rows, features], or one tensor per feature.
          items:
            $ref: '#/components/schemas/Tensor'
        outputs:
          type: array
          description: Defaults to both outputs, or to `predict` with a `content_type`.
          items:
            $ref: '#/components/schemas/WantedOutput'
      required:
      - inputs
      additionalProperties: false
    Inference:
      type: object
      properties:
        model_name:
          type: string
        model_version:
          type: string
        id:
          type: string
        parameters:
          type: object
          description: '`warnings`, as JSON text, if there are any.'
          additionalProperties: {}
        outputs:
          type: array
          items:
            $ref: '#/components/schemas/Tensor'
      required:
      - model_name
      - outputs
      additionalProperties: false
    Key:
      type: object
      properties:
        id:
          type: string
          readOnly: true
        name:
          type: string
          description: A name that identifies the key's owner.
          examples:
          - shop
        scope:
          type: string
          enum:
          - predict
          - train
          - admin
          description: Each scope includes the permissions of the previous ones.
        created_at:
          type:
          - string
          - 'null'
          readOnly: true
          format: date-time
      required:
      - name
      - scope
      additionalProperties: false
    NewKey:
      type: object
      properties:
        id:
          type: string
          readOnly: true
        name:
          type: string
          description: A name that identifies the key's owner.
          examples:
          - shop
        scope:
          type: string
          enum:
          - predict
          - train
          - admin
          description: Each scope includes the permissions of the previous ones.
        created_at:
          type:
          - string
          - 'null'
          readOnly: true
          format: date-time
        key:
          type: string
          description: 'The secret, for `Authorization: Bearer`.'
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Notice'
      required:
      - name
      - scope
      additionalProperties: false
    KeyPage:
      type: object
      properties:
        items:
          type: array
          items:
            $ref: '#/components/schemas/Key'
        next:
          type:
          - string
          - 'null'
          description: The cursor of the next page; null on the last page.
      additionalProperties: false
    Health:
      type: object
      properties:
        status:
          type: string
          examples:
          - ok
      additionalProperties: false
  responses:
    DEFAULT_ERROR:
      description: The request was rejected, or failed.
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
    UNPROCESSABLE_CONTENT:
      description: A field or a value is invalid.
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
    PayloadTooLarge:
      description: The request or its result exceeds a size or memory limit.
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
    TooManyRequests:
      description: The server is at its concurrency or memory limit. Retry the request.
      headers:
        Retry-After:
          description: The delay in seconds.
          schema:
            type: integer
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
    InferenceFailure:
      description: The request was rejected, or failed.
      content:
        application/json:
          schema:
            $ref: '#/components/schemas/InferenceError'
    InferencePayloadTooLarge:
      description: The request or its result exceeds a size or memory limit.
      content:
        application/json:
          schema:
            $ref: '#/components/schemas/InferenceError'
    InferenceTooManyRequests:
      description: The server is at its concurrency or memory limit. Retry the request.
      headers:
        Retry-After:
          description: The delay in seconds.
          schema:
            type: integer
      content:
        application/json:
          schema:
            $ref: '#/components/schemas/InferenceError'
  parameters:
    RequestId:
      name: X-Request-ID
      description: A request ID for the log, echoed in the response. It is replaced unless it consists
        of 1 to 64 letters, digits or characters from `_.:=-`.
      schema:
        type: string
      in: header
    ContentEncoding:
      name: Content-Encoding
      description: The compression that the client has applied to a JSON body.
      schema:
        type: string
        enum:
        - identity
        - gzip
        - deflate
      in: header
  securitySchemes:
    key:
      type: http
      scheme: bearer
